generator_sources += files(
  'buffers.c',
  'layer.c',
  'product.c',
  'product_error.c',
  'timing.c',
  'workload.c',
)
