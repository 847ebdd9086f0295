lua_names = ['lua5.4', 'lua-5.4', 'lua54', 'lua']
lua_version = ['>=5.4', '<5.5']
if not dependency(lua_names, version: lua_version, native: true, required: false).found()
  error('qloom generates its kernels with Lua 5.4, and pkg-config does not find its headers.',
        'Install liblua5.4-dev and pkg-config (Debian, Ubuntu) or lua-devel (Fedora).',
        'A Python wheel needs no headers.')
endif

# From catalogs to C: all that the build itself runs.
disk_source = files('disk.c')
emitter_sources = disk_source + files(
  'catalog.c',
  'entry.c',
  'expand.c',
  'generate.c',
  'host.c',
  'knobs.c',
  'output.c',
  'profile.c',
  'request.c',
)

# All that a codelet's text depends on. Cached packs are keyed by a digest of it.
codelet_inputs = ['templates', 'generator', 'include',
                  'runtime/base', 'runtime/format', 'runtime/scheme', 'runtime/abi']
emitter_sources += custom_target('generator_files',
  command: embed_command + ['ql_generator_files', 'templates', 'include', 'runtime',
                            '--', codelet_inputs],
  depfile: 'generator_files.d',
  output: 'generator_files.c',
)

# What needs the whole runtime.
generator_sources = files(
  'cache.c',
  'compiler.c',
  'on_demand.c',
)
