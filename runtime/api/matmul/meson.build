runtime_sources += files(
  'activations.c',
  'buffers.c',
  'lookup.c',
  'multiply.c',
  'prepare.c',
  'rows.c',
  'sort.c',
  'weights.c',
)
