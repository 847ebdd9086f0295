project('device', 'c', default_options: ['c_std=c11', 'default_library=static'])

# Put qloom in subprojects/qloom: a git submodule, a copy or a link.
qloom = subproject('qloom', default_options: [
  'catalog=' + meson.current_source_dir() / 'device.catalog',
  'generator=false',
  'packs=false',
  'shards=1',
]).get_variable('qloom_dep')

test('device', executable('device', 'device.c', dependencies: qloom))
