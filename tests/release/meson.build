test('stale', executable('test_stale', 'stale.c', dependencies: support_dep),
  protocol: 'tap',
  timeout: 0,
)

if host_machine.system() == 'linux'
  test('release', find_program('check'),
    args: meson.project_build_root(),
    depends: [qloom_command, runtime_shared, runtime_static],
    protocol: 'tap',
    timeout: 0,
  )
else
  warning('Not Linux: the build is NOT held to tests/release/kept')
endif
