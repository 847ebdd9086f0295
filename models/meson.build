support_sources = files('memory.c', 'message.c')

# These need neither files nor jansson, so that the Python extension can link them too.
plan_sources = support_sources + files(
  'plan/damage.c',
  'plan/mixes.c',
  'plan/plan.c',
  'plan/roles.c',
  'plan/schemes.c',
  'plan/text.c',
)

files_sources = plan_sources + files(
  'convert.c',
  'feedback.c',
  'folder_write.c',
  'gguf_keys.c',
  'statistics/legacy.c',
  'statistics/metric.c',
  'statistics/statistics.c',
  'survey.c',
)

# These need no generator, and make the installed library qloom-file.
reader_sources = files('file_api.c', 'model.c', 'model_read.c')
subdir('checkpoints')
subdir('containers')
files_sources += reader_sources
