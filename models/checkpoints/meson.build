reader_sources += files(
  'checkpoint.c',
  'config.c',
  'decode.c',
  'encoded.c',
  'gptq.c',
  'grouped.c',
  'scaled.c',
)
files_sources += files('prepare.c')
