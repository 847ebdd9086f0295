# What it takes to parse a scheme. The generator is built from these before any kernel exists.
core_sources = [
  preset_table,
  files('cpu.c', 'names.c'),
]

runtime_sources = files(
  'call.c',
  'loader.c',
  'lookup.c',
  'observer.c',
  'registry.c',
  'self_test.c',
)

subdir('scheme')
subdir('interpreter')
subdir('driver')
subdir('matmul')
