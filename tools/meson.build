embed = executable('embed', 'embed.c',
  c_args: common_args,
  include_directories: generator_include,
  native: true,
)

# Follow it with the table's name, then files and directories from the source root.
embed_command = [embed, '@OUTPUT@', '@DEPFILE@', meson.project_source_root()]

# Every catalog in presets/ becomes part of the runtime.
preset_files = custom_target('preset_files',
  command: embed_command + ['ql_preset_files', 'presets'],
  depfile: 'preset_files.d',
  output: 'preset_files.c',
)
list_presets = executable('list_presets', 'list_presets.c', preset_files,
  files('../generator/entry.c', '../runtime/scheme/message.c', '../runtime/scheme/text.c'),
  include_directories: generator_include,
  native: true,
)
preset_table = custom_target('preset_table',
  capture: true,
  command: list_presets,
  output: 'preset_table.c',
)

# Built in generated/, once the generator's sources are known.
bootstrap_sources = files('bootstrap.c')
