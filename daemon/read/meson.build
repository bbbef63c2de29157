read_sources = files(
  'flatbuffer.c',
  'xnnpack.c',
  'xnnpack_nodes.c',
  'xnnpack_values.c',
)
read = declare_dependency(
  link_with: static_library('read', read_sources, dependencies: graph),
  dependencies: graph,
)
