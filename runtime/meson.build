# What it takes to parse a scheme. The generator is built from these before any kernel exists.
core_sources = [
  custom_target('preset_files',
    command: embed_command + ['ql_preset_files', 'presets'],
    depfile: 'preset_files.d',
    output: 'preset_files.c',
  ),
  files('cpu.c', 'names.c'),
]

runtime_sources = files(
  'loader.c',
  'registry.c',
)

subdir('scheme')
subdir('interpreter')
subdir('driver')
