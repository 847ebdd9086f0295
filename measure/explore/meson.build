explore_sources = files(
  'accuracy.c',
  'candidates.c',
  'matrix.c',
  'plot.c',
  'records.c',
  'score.c',
  'speed.c',
  'table.c',
)
