lua_names = ['lua5.4', 'lua-5.4', 'lua54', 'lua']
lua_version = ['>=5.4', '<5.5']

# From catalogs to C: all that the build itself runs.
emitter_sources = files(
)

# What needs the whole runtime.
generator_sources = files(
  'on_demand.c',
)

subdir('check')
subdir('files')
subdir('cli')
