support_deps = [files_dep, openmp, dependency('check')]
support_library = static_library('test-support',
  files(
    'support/answers.c',
    'support/engines.c',
    'support/main.c',
    'support/process.c',
    'support/stack.c',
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

# Each folder adds its programs: a name, and its sources.
suites = {}
subdir('language')
subdir('interpreter')
subdir('matrix')
subdir('differential')
subdir('sanitized')
subdir('matmul')
subdir('generator')
subdir('tune')
subdir('files')
subdir('frameworks')
subdir('quality')
subdir('checkpoints')
subdir('runtime')
subdir('release')
subdir('project')
if cc.get_id() == 'clang'
  subdir('fuzz')
endif

# These compile a pack for each of many small cases. The matrix holds the optimized code.
unoptimized = ['answers', 'matmul_answers', 'matmul_refusals',
               'apot', 'burn', 'formats', 'keras', 'keras_gptq', 'paddle', 'torch']

# These start first, so that no core waits for them at the end.
longest = ['matrix', 'quality', 'standalone', 'sharing']

foreach name, sources : suites
  env = environment({'QLOOM_CACHE': meson.current_build_dir() / 'cache'})
  if name in unoptimized
    env.prepend('QLOOM_CFLAGS', '-O0', separator: ' ')
  endif
  test(name, executable('test_' + name, sources, dependencies: support_dep),
    depends: qloom_command,
    env: env,
    priority: name in longest ? 1 : 0,
    protocol: 'tap',
    timeout: 0,
  )
endforeach
