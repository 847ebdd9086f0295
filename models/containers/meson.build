files_sources += files(
  'aside.c',
  'containers.c',
  'disk_file.c',
  'dtype.c',
  'gguf_read.c',
  'gguf_write.c',
  'npy.c',
  'recognize.c',
  'safetensors.c',
  'shards.c',
  'span.c',
  'tensor_file.c',
)
