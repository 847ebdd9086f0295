llama_source = meson.project_source_root() / get_option('llama')
llama_headers = declare_dependency(
  # The calls that replace llama.cpp's deprecated ones are missing from most of its releases.
  compile_args: ['-isystem' + llama_source / 'include', '-isystem' + llama_source / 'ggml/include',
                 '-Wno-deprecated-declarations'],
)
calibrator = static_library('qloom-calibrator',
  'probe.c', 'record.c', 'watch.c', calibrate_command_sources,
  dependencies: [files_dep, openmp, blas, llama_headers],
)

if get_option('llama_libraries') != ''
  llama_folder = meson.project_source_root() / get_option('llama_libraries')
  calibrate_deps = [files_dep, openmp, cc.find_library('llama', dirs: llama_folder),
                    cc.find_library('ggml-base', dirs: llama_folder)]
endif
