# format.h
core_sources += files(
  'accept.c',
  'fail.c',
  'geometry.c',
  'grouping.c',
  'sizes.c',
)

# driver.h
runtime_sources += files(
  'codebook.c',
  'driver.c',
  'edges.c',
  'fields.c',
  'flat.c',
  'groups.c',
  'loops.c',
  'packed.c',
  'passes.c',
  'reduce.c',
  'search.c',
  'slabs.c',
  'sweep.c',
)

# product.h
runtime_sources += files(
  'panel_fields.c',
  'panels.c',
  'product.c',
  'tokens.c',
  'unpacked.c',
  'workspace.c',
)
