command_sources = files(
  'bench.c',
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
if time_matmul
  command_sources += files('bench_matmul.c')
endif
