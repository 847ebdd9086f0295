command_sources = explore_sources + files(
  'bench.c',
  'check.c',
  'dequantize.c',
  'explore.c',
  'gen.c',
  'layout.c',
  'list.c',
  'main.c',
  'options.c',
  'progress.c',
  'quantize.c',
  'report.c',
  'rewrite.c',
  'selection.c',
  'show.c',
  'threads.c',
  'tune.c',
  'tune_emit.c',
)
command_sources += tuner_files
if time_matmul
  command_sources += files('bench_matmul.c')
endif
