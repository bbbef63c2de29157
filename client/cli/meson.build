# client/meson.build makes the executable, so that it lands in build/client.
array_files = declare_dependency(sources: files('array.c', 'npy.c'), include_directories: '.', dependencies: common)
etctl_sources = files('bench.c', 'call.c', 'compare.c', 'dot.c', 'image.c', 'input.c', 'inspect.c', 'main.c',
  'options.c', 'profile.c', 'progress.c', 'query.c', 'run.c', 'session.c', 'text.c', 'top.c')
install_man('etctl.1')
