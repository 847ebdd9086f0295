files_sources += files(
  'checkpoint.c',
  'config.c',
  'prepare.c',
)
