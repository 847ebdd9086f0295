# format.h
core_sources += files(
  'accept.c',
  'fail.c',
  'geometry.c',
  'sizes.c',
)

# driver.h
runtime_sources += files(
  'absent.c',
  'codebook.c',
  'driver.c',
  'edges.c',
  'fields.c',
  'flat.c',
  'loops.c',
  'packed.c',
  'passes.c',
  'reduce.c',
  'slabs.c',
  'sweep.c',
)
