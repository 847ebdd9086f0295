generator_sources += files(
  'buffers.c',
  'product.c',
  'product_error.c',
  'timing.c',
  'workload.c',
)
