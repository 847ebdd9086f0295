# format.h
core_sources += files(
)

# driver.h
runtime_sources += files(
)
