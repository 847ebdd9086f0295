command_sources = files(
  'main.c',
  'options.c',
  'report.c',
  'threads.c',
)
