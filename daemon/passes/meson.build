pass_sources = files(
  'fold_constants.c',
  'fuse_scaling.c',
  'optimise.c',
)
passes = declare_dependency(
  link_with: static_library('passes', pass_sources, dependencies: graph),
  dependencies: graph,
)
