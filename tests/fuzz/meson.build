fuzz_targets = {'config': [server], 'npy': [array_files], 'program': [runtime, cjson], 'protocol': [server, worker]}

# The seeds are replayed too, so that a target with no findings is still run.
fuzz_seeds = custom_target('fuzz-seeds', output: 'seeds', build_by_default: true,
  command: [find_program('python3'), files('seeds.py'), '@OUTPUT@'])

fuzz_flags = fixtures_flag
foreach name, needs : fuzz_targets
  if get_option('fuzzing')
    executable('fuzz_' + name, 'fuzz_' + name + '.c', dependencies: needs,
      c_args: fuzz_flags + '-DETD_FUZZING', link_args: '-fsanitize=fuzzer')
  else
    test('replay-' + name,
      executable('fuzz_' + name, 'fuzz_' + name + '.c', 'replay.c', dependencies: needs, c_args: fuzz_flags),
      args: [meson.current_source_dir() / 'findings' / name / '*', fuzz_seeds.full_path() / name + '*' / '*'],
      depends: [plugins, fuzz_seeds], protocol: 'tap', timeout: 300)
  endif
endforeach
