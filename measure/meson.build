subdir('check')
subdir('timing')
subdir('explore')
subdir('tune')
