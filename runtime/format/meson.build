core_sources += files(
  'accept.c',
  'geometry.c',
  'grouping.c',
  'names.c',
  'sizes.c',
)
