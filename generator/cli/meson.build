command_sources = files(
  'check.c',
  'gen.c',
  'layout.c',
  'list.c',
  'main.c',
  'options.c',
  'report.c',
  'selection.c',
  'show.c',
  'threads.c',
)
