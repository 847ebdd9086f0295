generator_sources += files(
  'check.c',
  'compare.c',
  'guard.c',
  'sample.c',
  'shapes.c',
  'trial.c',
  'values.c',
)
