subdir('lib')
subdir('cli')
etctl = executable('etctl', etctl_sources, dependencies: [libetd_static, array_files, cjson, dependency('stb')], install: true)
subdir('examples')
