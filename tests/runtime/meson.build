packs = []
foreach name, flags : {'good': [], 'stale': [], 'other': ['-Dqloom_pack=other']}
  packs += shared_module(name, 'pack.c',
    c_args: flags,
    include_directories: runtime_include,
    name_prefix: '',
    name_suffix: 'pack',
  )
endforeach

foreach name : ['sizes', 'calls', 'lookup', 'self_test', 'observer', 'findings', 'float_mode', 'stack', 'bundles']
  test(name,
    executable('test_' + name, name + '.c',
      c_args: '-DQL_PACK_DIRECTORY="@0@"'.format(meson.current_build_dir()),
      dependencies: support_dep,
    ),
    depends: [packs, qloom_command],
    env: {'QLOOM_CACHE': meson.current_build_dir() / '..' / 'cache'},
    protocol: 'tap',
    timeout: 0,
  )
endforeach

strict = ['werror=true', 'warning_level=3', 'c_std=c99', 'cpp_std=c++11']
header_users = {'c99': 'headers.c'}
if add_languages('cpp', native: false, required: false)
  header_users += {'cpp': import('fs').copyfile('headers.c', 'headers.cpp')}
else
  warning('No C++ compiler: the public headers are NOT tested as C++')
endif
foreach language, source : header_users
  test('headers_' + language,
    executable('headers_' + language, source, dependencies: qloom_dep, override_options: strict),
  )
endforeach
