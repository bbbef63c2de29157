worker_needs = [runtime, worker_proto, cjson, threads, dependency('libseccomp')]
worker = declare_dependency(dependencies: worker_needs, link_with: static_library('worker',
  'call.c', 'landlock.c', 'load.c', 'regions.c', 'sandbox.c', 'seccomp.c', 'session.c', 'turns.c', 'values.c',
  dependencies: worker_needs))
