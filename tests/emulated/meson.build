# Built by tests/emulated/run, for this machine and for the emulated ones.
runner_sources = check_sources + files('runner.c', 'repacked.c', '../matrix/cells.c', '../matrix/pairs.c')

if links_dynamically
  executable('runner', runner_sources, guard_source,
    build_by_default: false,
    c_args: common_args,
    dependencies: [dependency('threads'), libm, libdl],
    include_directories: generator_include,
    link_args: '-Wl,--wrap=ql_isa_runs',
    link_with: runtime_static,
  )
else
  # To be linked with each pack.
  static_library('runner', runner_sources, 'wasi/system.c',
    build_by_default: false,
    c_args: common_args,
    include_directories: [generator_include, include_directories('wasi')],
    pic: false,
  )
endif
