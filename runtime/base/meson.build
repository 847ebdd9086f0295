core_sources += files(
  'cpu.c',
  'fail.c',
)
