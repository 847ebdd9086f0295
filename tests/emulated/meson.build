# Built by tests/emulated/run, for this machine and for the emulated ones.
executable('runner', 'runner.c', 'repacked.c', check_sources,
  files('../matrix/cells.c', '../matrix/pairs.c'),
  build_by_default: false,
  c_args: common_args,
  dependencies: [dependency('threads'), libm, libdl],
  include_directories: generator_include,
  link_args: '-Wl,--wrap=ql_isa_runs',
  link_with: runtime_static,
)
