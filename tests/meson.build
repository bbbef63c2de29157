# End-to-end tests (tests/e2e/test_*.py) and fixtures need no listing: pytest finds them.
check = dependency('check', required: get_option('tests'))
if check.found()
  subdir('unit')
endif
