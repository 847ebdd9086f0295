fail_source = files('fail.c')
core_sources += fail_source + files(
  'cpu.c',
)
