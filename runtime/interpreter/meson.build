runtime_sources += files(
  'block.c',
  'codebook.c',
  'evaluate.c',
  'grid.c',
  'interpreter.c',
  'numbers.c',
  'product.c',
  'storage.c',
)
