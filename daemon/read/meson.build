read_sources = files(
  'container.c',
  'control.c',
  'delegate.c',
  'flatbuffer.c',
  'kernel_call.c',
  'memory.c',
  'program.c',
  'slots.c',
  'state.c',
  'xnnpack.c',
  'xnnpack_nodes.c',
  'xnnpack_values.c',
)
read = declare_dependency(
  link_with: static_library('read', read_sources, dependencies: graph),
  dependencies: graph,
)
