# What it takes to parse a scheme. The generator is built from these before any kernel exists.
core_sources = [preset_table]
runtime_sources = []

# In layers: each includes only from those before it.
subdir('base')
subdir('format')
subdir('scheme')
subdir('interpreter')
subdir('tensor')
subdir('product')
subdir('api')
