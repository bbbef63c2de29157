cpu_sources = files('plugin.c', 'tables.c')
cpu_libraries = []
subdir('simd')
subdir('general')
subdir('tuned')
subdir('quantized')

plugins += shared_library('etd-cpu', cpu_sources,
  link_whole: cpu_libraries, dependencies: plugin_api, kwargs: plugin_options)
