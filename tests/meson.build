# End-to-end tests (tests/e2e/test_*.py) and fixtures need no listing: pytest finds them.
check = dependency('check', required: get_option('tests'))
subdir('service')
if check.found()
  fixtures_flag = '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures')
  subdir('unit')
  shared_library('enn-double', 'doubles/enn.c', dependencies: [plugin_api, cc.find_library('dl')])
  subdir('fuzz')
endif
subdir('doubles/ethosu')
