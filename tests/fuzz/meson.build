# The parsers are compiled again with coverage and sanitizers, and linked ahead of the libraries.
sanitizers = ['-fsanitize=address,undefined,float-cast-overflow', '-fno-sanitize-recover=all']
instrumented = static_library('instrumented', core_sources, files_sources,
  files(
    '../../generator/catalog.c',
    '../../generator/disk.c',
    '../../generator/entry.c',
    '../../generator/expand.c',
    '../../generator/profile.c',
    'fuzz.c',
    'model.c',
  ),
  build_by_default: false,
  c_args: sanitizers + ['-fsanitize=fuzzer-no-link', '-gline-tables-only'],
  dependencies: files_dep.partial_dependency(compile_args: true, includes: true),
  override_options: ['optimization=1'],
)

fuzzers = []
foreach parser : ['scheme', 'catalog', 'profile', 'npy', 'safetensors', 'gguf', 'checkpoint']
  fuzzers += executable(parser, parser + '.c',
    build_by_default: false,
    c_args: sanitizers + ['-gline-tables-only'],
    dependencies: files_dep,
    link_args: sanitizers + ['-fsanitize=fuzzer'],
    link_whole: instrumented,
  )
endforeach
alias_target('fuzzers', fuzzers)
