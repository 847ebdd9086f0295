core_sources += files(
  'accept.c',
  'codes_fit.c',
  'geometry.c',
  'grouping.c',
  'names.c',
  'sizes.c',
)
