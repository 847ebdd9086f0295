files_sources = files(
  'convert.c',
  'gguf_conventions.c',
  'memory.c',
  'message.c',
  'model.c',
  'model_read.c',
)

subdir('containers')
