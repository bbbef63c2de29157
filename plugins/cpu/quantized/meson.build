cpu_sources += files('convert.c', 'pointwise.c', 'product.c', 'quantized.c', 'weight_only.c')

quantized_vector_sources = files(
  'vector/depthwise.c',
  'vector/direct.c',
  'vector/nibbles.c',
  'vector/runs.c',
  'vector/winograd.c',
)
foreach set, flags : simd_sets
  cpu_libraries += static_library('quantized_' + set, quantized_vector_sources,
    c_args: flags, pic: true, dependencies: plugin_api)
endforeach
