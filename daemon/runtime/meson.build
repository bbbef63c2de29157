runtime_sources = files(
  'alias.c',
  'arena.c',
  'call.c',
  'compile.c',
  'constants.c',
  'cost.c',
  'describe.c',
  'execute.c',
  'file.c',
  'host.c',
  'plan.c',
  'plugins.c',
  'pool.c',
  'program.c',
  'route.c',
  'state.c',
  'storage.c',
  'strides.c',
  'values.c',
)
runtime_needs = [read, passes, cjson, threads, dependency('libxxhash'), cc.find_library('dl')]
runtime = declare_dependency(
  link_with: static_library('runtime', runtime_sources, dependencies: runtime_needs),
  dependencies: runtime_needs,
)
