graph_sources = files(
  'builder.c',
  'graph.c',
  'op.c',
  'ops/fused.c',
  'ops/llm.c',
  'ops/quantized.c',
  'ops/structure.c',
  'values.c',
)
graph = declare_dependency(
  link_with: static_library('graph', graph_sources, dependencies: common),
  dependencies: common,
)
