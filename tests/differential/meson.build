drawing = files('draw.c', 'grammar.c', 'stores.c')

if cc.get_id() == 'clang'
  executable('fuzz_differential', drawing, 'batch.c', 'fuzzer.c',
    build_by_default: false,
    c_args: '-fsanitize=fuzzer',
    dependencies: generator_dep,
    link_args: '-fsanitize=fuzzer',
  )
endif

suites += {
  'sharing': drawing + files('sharing.c'),
}
