project('qloom', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['buildtype=release', 'c_std=c11', 'warning_level=2'],
)

cc = meson.get_compiler('c')
links_dynamically = host_machine.system() != 'wasi'
libm = cc.find_library('m', required: false)
libdl = get_option('packs') ? cc.find_library('dl', required: false) : declare_dependency()

public_include = include_directories('include')
runtime_include = include_directories('include', 'runtime')
generator_include = include_directories('include', 'runtime', '.')

# Every formula rounds once per operation. Generated code sees to that by itself.
common_args = [
  '-ffp-contract=off',
  '-D_XOPEN_SOURCE=700',
  '-D_DEFAULT_SOURCE',
  '-D_DARWIN_C_SOURCE',
  '-DQLOOM_VERSION="@0@"'.format(meson.project_version()),
]

subdir('tools')
subdir('runtime')
subdir('generator')
subdir('generated')
subdir('models')
subdir('measure')
subdir('cli')

# ---- The runtime: compiled once, then archived and linked ----

runtime_static = static_library('qloom', core_sources, runtime_sources, table_list,
  c_args: common_args + ['-DQLOOM_BUILDING'] + (get_option('packs') ? ['-DQL_PACK_LOADER'] : []),
  dependencies: [libm, libdl],
  gnu_symbol_visibility: 'hidden',
  include_directories: runtime_include,
  link_whole: kernel_libraries,
  pic: links_dynamically,
  install: true,
)
runtime_shared = not links_dynamically ? runtime_static : shared_library('qloom',
  dependencies: [libm, libdl],
  link_whole: runtime_static,
  version: meson.project_version(),
  install: true,
)
qloom_dep = declare_dependency(
  include_directories: public_include,
  link_with: get_option('default_library') == 'static' ? runtime_static : runtime_shared,
)
meson.override_dependency('qloom', qloom_dep)

install_subdir('include', install_dir: get_option('includedir'), strip_directory: true)
subdir('packaging')

# ---- The generator as a library, for the command, the tests and language bindings ----

if get_option('generator')
  generator_deps = [dependency(lua_names, version: lua_version), dependency('threads'), libm,
                    cc.find_library('dl', required: false)]
  generator_library = static_library('qloom-generator', emitter_sources, generator_sources,
    c_args: common_args,
    dependencies: generator_deps,
    gnu_symbol_visibility: 'hidden',
    include_directories: generator_include,
    pic: true,
  )
  generator_dep = declare_dependency(
    compile_args: common_args,
    dependencies: generator_deps,
    include_directories: generator_include,
    link_with: [generator_library, runtime_static],
  )
endif

if get_option('generator') and get_option('python')
  subdir('python')
endif

if get_option('generator') and import('fs').exists('engines/meson.build')
  subdir('engines')
endif

# ---- The command and the tests ----

if get_option('generator') and get_option('command')
  jansson = dependency('jansson')
  openmp = dependency('openmp')
  blas = dependency('openblas')
  files_library = static_library('qloom-files', files_sources, table_list,
    dependencies: [generator_dep, jansson, blas],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
  file_libraries = both_libraries('qloom-file',
    dependencies: [jansson, dependency('threads')],
    link_with: runtime_shared,
    objects: [
      files_library.extract_objects(reader_sources, support_sources),
      generator_library.extract_objects(disk_source),
      runtime_static.extract_objects(fail_source),
    ],
    version: meson.project_version(),
    install: true,
  )
  import('pkgconfig').generate(file_libraries,
    description: 'Reads quantized tensors from GGUF and safetensors files',
    requires: runtime_shared,
  )
  files_dep = declare_dependency(dependencies: [generator_dep, jansson], link_with: files_library)
  qloom_command = executable('qloom', command_sources,
    dependencies: [files_dep, openmp],
    install: true,
  )
  meson.override_find_program('qloom', qloom_command)

  if get_option('llama') != ''
    subdir('measure/calibrate')
  endif
  if get_option('llama_libraries') != ''
    assert(get_option('llama') != '', '-Dllama_libraries needs -Dllama, the source of that build')
    executable('qloom-calibrate',
      dependencies: calibrate_deps,
      install: true,
      install_rpath: llama_folder,
      link_whole: calibrator,
    )
  endif

  if get_option('tests') and not meson.is_subproject()
    subdir('tests')
    if host_machine.system() == 'linux' and host_machine.cpu_family() == 'x86_64'
      subdir('bench')
    endif
  endif
endif

if get_option('tests') and not meson.is_subproject() and host_machine.system() in ['linux', 'wasi']
  subdir('tests/emulated')
endif
