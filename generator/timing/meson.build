generator_sources += files('buffers.c', 'product_error.c', 'timing.c', 'workload.c')

# Set to true once the runtime implements qloom_matmul.h.
time_matmul = true

timing_args = ['-DQL_TIME_MATMUL=@0@'.format(time_matmul.to_int())]
if time_matmul
  generator_sources += files('product.c')
endif
