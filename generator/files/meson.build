files_sources = files(
)
