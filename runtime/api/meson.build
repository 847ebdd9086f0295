runtime_sources += files(
  'call.c',
  'loader.c',
  'lookup.c',
  'observer.c',
  'registry.c',
  'self_test.c',
)

subdir('matmul')
