libetd_includes = include_directories('../include')
libetd_map = meson.current_source_dir() / 'libetd.map'
libetd_both = both_libraries('etd',
  'call.c', 'client.c', 'context.c', 'files.c', 'open.c', 'regions.c', 'stage.c', 'state.c', 'types.c', 'values.c',
  c_args: '-DETD_VERSION="@0@"'.format(meson.project_version()),
  include_directories: libetd_includes, dependencies: [proto, threads],
  link_args: '-Wl,--version-script=' + libetd_map, link_depends: libetd_map,
  version: '1.0.0', install: true)
install_headers('../include/etd.h')

libetd = declare_dependency(link_with: libetd_both.get_shared_lib(),
  include_directories: [libetd_includes, common_includes])
libetd_static = declare_dependency(link_with: libetd_both.get_static_lib(),
  include_directories: [libetd_includes, common_includes], dependencies: [protobuf, threads])

import('pkgconfig').generate(libetd_both, name: 'libetd', filebase: 'etd',
  description: 'Run ExecuTorch programs in the etd daemon')
