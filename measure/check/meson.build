check_sources = files(
  'check.c',
  'compare.c',
  'guard.c',
  'operands.c',
  'product_trial.c',
  'products.c',
  'sample.c',
  'shapes.c',
  'trial.c',
  'values.c',
)
generator_sources += check_sources
