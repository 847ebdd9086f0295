support_deps = [files_dep, openmp, dependency('check')]
support_library = static_library('test-support',
  files(
    'support/answers.c',
    'support/engines.c',
    'support/main.c',
    'support/process.c',
  ),
  dependencies: support_deps,
)
support_dep = declare_dependency(
  compile_args: [
    '-DQL_COMMAND="@0@"'.format(qloom_command.full_path()),
    '-DQL_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  ],
  dependencies: support_deps,
  link_with: support_library,
)

subdir('differential')
subdir('runtime')
subdir('release')
if cc.get_id() == 'clang'
  subdir('fuzz')
endif
trial = files('frameworks/trial.c', 'frameworks/values.c')

# One program for each area: its name, and its sources.
suites = {
  # The language
  'scheme': files('language/scheme.c'),
  'formulas': files('language/formulas.c'),
  'default_recipe': files('language/default_recipe.c'),
  'nested': files('language/nested.c'),
  'catalog': files('language/catalog.c'),

  # The interpreter and the kernels
  'answers': files('interpreter/answers.c'),
  'checker': files('interpreter/checker.c'),
  'matrix': files('matrix/cells.c', 'matrix/matrix.c', 'matrix/pairs.c'),
  'views': files('interpreter/views.c'),
  'sharing': drawing + files('differential/sharing.c'),
  'threads': files('sanitized/threads.c'),

  # Matmul
  'matmul_answers': files('matmul/answers.c', 'matmul/rig.c'),
  'matmul_checker': files('matmul/checker.c'),
  'matmul_refusals': files('matmul/refusals.c', 'matmul/rig.c'),

  # The generator and the command
  'host': files('generator/host.c'),
  'on_demand': files('generator/on_demand.c'),
  'command': files('generator/command.c'),
  'standalone': files('generator/standalone.c'),
  'bench': files('generator/bench.c'),

  # Tuning
  'tune_search': files('tune/search.c'),
  'tune_profile': files('tune/profile.c'),
  'tune': files('tune/tune.c'),

  # Files
  'containers': files('files/containers.c', 'files/fixture.c'),
  'slabs': files('files/slabs.c', 'files/fixture.c'),
  'gguf': files('files/gguf.c', 'files/fixture.c'),
  'explore': files('files/explore.c', 'files/fixture.c'),
  'file_commands': files('files/commands.c', 'files/fixture.c'),
  'unfinished': files('files/unfinished.c', 'files/fixture.c'),
  'limits': files('files/limits.c', 'files/fixture.c'),

  # Frameworks
  'apot': trial + files('frameworks/apot.c'),
  'burn': trial + files('frameworks/burn.c'),
  'formats': files('frameworks/formats.c'),
  'keras': trial + files('frameworks/keras.c'),
  'keras_gptq': trial + files('frameworks/keras_gptq.c'),
  'paddle': trial + files('frameworks/paddle.c'),
  'torch': trial + files('frameworks/torch.c'),

}

foreach name, sources : suites
  test(name, executable('test_' + name, sources, dependencies: support_dep),
    depends: qloom_command,
    env: {'QLOOM_CACHE': meson.current_build_dir() / 'cache'},
    protocol: 'tap',
    timeout: 0,
  )
endforeach
