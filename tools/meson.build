embed = executable('embed', 'embed.c',
  c_args: common_args,
  include_directories: generator_include,
  native: true,
)

# Follow it with the table's name, then files and directories from the source root.
embed_command = [embed, '@OUTPUT@', '@DEPFILE@', meson.project_source_root()]

# Built in generated/, once the generator's sources are known.
bootstrap_sources = files('bootstrap.c')
