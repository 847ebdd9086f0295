suites += {
  'containers': files('containers.c', 'fixture.c'),
  'slabs': files('slabs.c', 'fixture.c'),
  'gguf': files('gguf.c', 'fixture.c'),
  'explore': files('explore.c', 'fixture.c'),
  'file_commands': files('commands.c', 'fixture.c'),
  'plans': files('plans.c', 'fixture.c'),
  'importance': files('importance.c', 'fixture.c'),
  'mixes': files('mixes.c', 'fixture.c'),
  'folders': files('folders.c', 'fixture.c'),
  'ruin': files('ruin.c', 'fixture.c'),
  'unfinished': files('unfinished.c', 'fixture.c'),
  'limits': files('limits.c', 'fixture.c'),
}
