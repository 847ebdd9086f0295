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
)
