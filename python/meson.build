python = import('python').find_installation(pure: false)

extension_sources = files(
  'extension/attention.c',
  'extension/dlpack.c',
  'extension/kernels.c',
  'extension/matmul.c',
  'extension/module.c',
  'extension/norm.c',
  'extension/observers.c',
  'extension/openmp.c',
  'extension/plan.c',
  'extension/pool.c',
  'extension/run.c',
  'extension/schemes.c',
)

# The C API stays inside, so that it cannot be confused with another copy in the process.
hide_libraries = cc.get_supported_link_arguments('-Wl,--exclude-libs,ALL')

# Only Meson 1.3 knows the limited API, and the rest of the build asks for less.
if meson.version().version_compare('>=1.3.0')
  python.extension_module('_core', extension_sources, plan_sources,
    dependencies: [generator_dep, libdl],
    install: true,
    install_tag: 'python-runtime',
    limited_api: '3.11',
    link_args: hide_libraries,
    subdir: 'qloom',
  )
else
  error('The Python package needs Meson 1.3 or later, which `pip install .` fetches by itself')
endif

install_subdir('qloom',
  exclude_directories: '__pycache__',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
)
