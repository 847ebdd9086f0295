generator_sources += files(
)
