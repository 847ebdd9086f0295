runtime_sources += files(
  'panel_fields.c',
  'panels.c',
  'product.c',
  'read_back.c',
  'rests.c',
  'stacks.c',
  'tokens.c',
  'unpacked.c',
  'workspace.c',
)
