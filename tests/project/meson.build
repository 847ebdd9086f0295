test('project', find_program('check'),
  args: qloom_command,
  protocol: 'tap',
  timeout: 0,
)
