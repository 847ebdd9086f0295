if get_option('llama') != ''
  subdir('ggml')
endif
