# These need neither files nor jansson, so that the Python extension can link them too.
plan_sources = files(
  'memory.c',
  'message.c',
  'plan/damage.c',
  'plan/plan.c',
  'plan/roles.c',
  'plan/schemes.c',
  'plan/text.c',
)

files_sources = plan_sources + files(
  'convert.c',
  'gguf_conventions.c',
  'model.c',
  'model_read.c',
)

subdir('checkpoints')
subdir('containers')
