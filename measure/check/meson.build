check_sources = files(
  'check.c',
  'compare.c',
  'operands.c',
  'product_trial.c',
  'products.c',
  'sample.c',
  'shapes.c',
  'trial.c',
  'values.c',
)
guard_source = files('guard.c')
generator_sources += check_sources + guard_source
