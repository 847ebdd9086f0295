runtime_sources += files(
  'panel_fields.c',
  'panels.c',
  'product.c',
  'tokens.c',
  'unpacked.c',
  'workspace.c',
)
