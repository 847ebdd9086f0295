benchmark_sources = files(
  '../generator/cli/options.c',
  '../generator/cli/report.c',
  '../generator/cli/threads.c',
  '../tests/matrix/cells.c',
  'cliff.c',
  'ggml.c',
  'library.c',
  'main.c',
  'matmul/ggml_product.c',
  'matmul/heat.c',
  'matmul/limits.c',
  'matmul/matmul.c',
  'matmul/onnx.c',
  'matmul/onnx_model.c',
  'matmul/program.c',
  'quantize.c',
  'race.c',
  'report.c',
)
if time_matmul
  benchmark_sources += files('matmul/qloom.c')
endif

executable('qloom-bench', benchmark_sources, table_list,
  build_by_default: false,
  c_args: timing_args,
  dependencies: [generator_dep, jansson, openmp, cc.find_library('dl', required: false)],
  include_directories: include_directories('../tests'),
  override_options: ['optimization=2'],
)
