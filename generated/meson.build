bootstrap = executable('bootstrap', bootstrap_sources, core_sources, emitter_sources,
  build_by_default: false,
  c_args: common_args + ['-DQLOOM_BUILDING'],
  dependencies: [
    dependency(lua_names, version: lua_version, native: true),
    meson.get_compiler('c', native: true).find_library('m', required: false),
  ],
  include_directories: generator_include,
  native: true,
  override_options: ['optimization=0'],
)

catalog = get_option('catalog') == '' ? 'generated/default.catalog' : get_option('catalog')

# Every ISA, best first; and what its table, or else its parent's, says of building it.
list_isas = files('../tools/list_isas.c')
known = meson.get_compiler('c', native: true).run(list_isas,
  args: '-DEVERY_ISA',
  include_directories: runtime_include,
  name: 'the ISAs that qloom knows',
).stdout().split()
facts = {}
foreach place : range(known.length())
  isa = known[-1 - place]
  table = import('fs').read('../templates/isa' / isa + '.lua')
  own = {}
  foreach key : ['parent', 'family', 'system', 'flags', 'oldest_clang']
    parts = table.split('\n    ' + key + ' = "')
    own += parts.length() > 1 ? {key: parts[1].split('"')[0]} : {}
  endforeach
  facts += {isa: facts.get(own.get('parent', ''), {}) + own}
endforeach

family = []
foreach isa : known
  own = {'family': host_machine.cpu_family(), 'system': host_machine.system()} + facts[isa]
  fits = own['family'] == host_machine.cpu_family() and own['system'] == host_machine.system()
  if fits and (cc.get_id() != 'clang' or cc.version().version_compare('>=' + own.get('oldest_clang', '0')))
    family += 'flags' not in own or cc.has_multi_arguments(own['flags'].split()) ? [isa] : []
  endif
endforeach

# Best first. Where this CPU cannot be asked, the whole family stands for it.
runnable = []
if not meson.is_cross_build()
  probe = cc.run(list_isas,
    include_directories: runtime_include,
    name: 'the ISAs of this CPU',
  )
  foreach isa : probe.compiled() and probe.returncode() == 0 ? probe.stdout().split() : []
    runnable += isa in family ? [isa] : []
  endforeach
endif
without_tiles = 'amx' in runnable ? ['avx512'] : [] # Linux may refuse them at run time
meanings = {
  'all': family,
  'native': runnable == [] ? family : [runnable[0]] + without_tiles,
  '': runnable == [] ? family : runnable,
}
isas = []
foreach word : get_option('isas') == [] ? [''] : get_option('isas')
  foreach isa : meanings.get(word, [word])
    isas += isa in isas ? [] : [isa]
  endforeach
endforeach
summary({'Catalog': catalog, 'ISAs': ', '.join(isas)})

profile_args = []
if get_option('profile') != ''
  profile_args = [meson.project_source_root() / get_option('profile'), isas]
endif

kernel_libraries = []
declarations = []
addresses = []
foreach isa : isas
  stem = isa.underscorify()

  # Meson must know the names before the catalog is read, so the number of shards is fixed.
  outputs = [stem + '_table.c']
  foreach shard : range(get_option('shards'))
    outputs += '@0@_@1@.c'.format(stem, shard)
  endforeach
  sources = custom_target(stem + '_kernels',
    command: [bootstrap, meson.project_source_root() / catalog, isa,
              get_option('shards').to_string(), '@OUTDIR@', '@OUTPUT0@', '@DEPFILE@', profile_args],
    depfile: stem + '.d',
    output: outputs,
  )

  kernel_libraries += static_library('kernels-' + isa, sources,
    c_args: facts.get(isa, {}).get('flags', '').split(),
    gnu_symbol_visibility: 'hidden',
    include_directories: runtime_include,
    override_options: ['optimization=2'],
    pic: links_dynamically,
  )
  declarations += 'extern const ql_table ql_table_@0@;'.format(stem)
  addresses += '&ql_table_@0@'.format(stem)
endforeach

table_list = configure_file(input: 'tables.c.in', output: 'tables.c', configuration: {
  'DECLARATIONS': '\n'.join(declarations),
  'ADDRESSES': ', '.join(addresses + ['NULL']),
})
