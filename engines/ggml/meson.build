fs = import('fs')
ggml_source = meson.project_source_root() / get_option('llama') / 'ggml'
if not fs.exists(ggml_source / 'src/ggml-backend-impl.h')
  error('-Dllama must name a llama.cpp source tree, and there is no', ggml_source / 'src')
endif

# What that tree's ggml_version() and ggml_commit() will say.
ggml_version = []
foreach line : fs.read(ggml_source / 'CMakeLists.txt').split('\n')
  foreach part : ['MAJOR', 'MINOR', 'PATCH']
    if line.startswith('set(GGML_VERSION_' + part)
      ggml_version += line.split()[1].split(')')[0]
    endif
  endforeach
endforeach
ggml_commit = run_command('sh', '-c', 'git -C "$0" rev-parse HEAD || echo unknown', ggml_source,
  check: true).stdout().strip()

ggml_dep = declare_dependency(
  compile_args: ['-isystem' + ggml_source / 'include', '-isystem' + ggml_source / 'src'],
)

# Float arithmetic is compiled for each vector width, and chosen by the ISA that qloom runs on.
widths = {'avx2': ['-mavx2'], 'avx512': ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']}
float_libraries = []
foreach isa, flags : host_machine.cpu_family() == 'x86_64' ? widths : {}
  float_libraries += static_library('ggml-floats-' + isa, 'attention.c', 'rows.c',
    c_args: flags + ['-mfma', '-mf16c', '-D_GNU_SOURCE'],
    dependencies: [generator_dep, ggml_dep],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endforeach

ggml_backend = shared_library('ggml-qloom',
  'device.c', 'embedding.c', 'host.c', 'products.c', 'schedule.c', 'types.c', 'weights.c',
  c_args: ['-DQG_GGML_VERSION="@0@"'.format('.'.join(ggml_version)),
           '-DQG_GGML_COMMIT="@0@"'.format(ggml_commit)],
  dependencies: [generator_dep, ggml_dep],
  gnu_symbol_visibility: 'hidden',
  install: true,
  # A preloaded library must not stand in for another copy of qloom in the process.
  link_args: ['-Wl,--exclude-libs,ALL', '-Wl,-z,nodelete'],
  link_with: float_libraries,
)
