command_sources = explore_sources + budget_sources + files(
  'bench.c',
  'bench_matmul.c',
  'budget.c',
  'check.c',
  'curve.c',
  'dequantize.c',
  'explore.c',
  'gen.c',
  'layout.c',
  'list.c',
  'main.c',
  'options.c',
  'plan.c',
  'planning.c',
  'progress.c',
  'quantize.c',
  'repack.c',
  'report.c',
  'rewrite.c',
  'selection.c',
  'show.c',
  'threads.c',
  'tune.c',
  'tune_emit.c',
)
command_sources += tuner_files

calibrate_command_sources = files('calibrate.c', 'options.c', 'report.c', 'threads.c')
