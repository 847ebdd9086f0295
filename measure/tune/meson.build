generator_sources += files('search.c', 'track.c', 'tune.c')

# What `qloom tune --emit` writes out beside the runtime. Only that program compiles main.c.
tuner_files = custom_target('tuner_files',
  command: embed_command + ['ql_tuner_files', 'measure/timing', 'measure/tune',
                            'generator/knobs.c', 'generator/knobs.h',
                            'generator/profile.c', 'generator/profile.h',
                            'generator/catalog.h', 'generator/generate.h'],
  depfile: 'tuner_files.d',
  output: 'tuner_files.c',
)
