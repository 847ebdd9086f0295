# How other projects find an installed qloom.

import('pkgconfig').generate(runtime_shared,
  description: 'Generated quantization kernels',
  libraries_private: [libm, libdl],
)

# The CMake package finds the prefix from its own place, so that an installation can be moved.
fs = import('fs')
cmake_directory = get_option('libdir') / 'cmake' / 'qloom'
to_prefix = '.'
foreach part : cmake_directory.split('/')
  to_prefix = to_prefix / '..'
endforeach

foreach name : ['qloom-config.cmake', 'qloom-config-version.cmake']
  configure_file(input: name + '.in', output: name,
    configuration: {
      'BINDIR': get_option('bindir'),
      'INCLUDEDIR': get_option('includedir'),
      'LIBDIR': get_option('libdir'),
      'PREFIX': fs.is_absolute(cmake_directory) ? get_option('prefix') : to_prefix,
      'VERSION': meson.project_version(),
    },
    format: 'cmake@',
    install_dir: cmake_directory,
    install_tag: 'devel',
  )
endforeach
