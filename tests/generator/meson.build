suites += {
  'host': files('host.c'),
  'on_demand': files('on_demand.c'),
  'command': files('command.c'),
  'standalone': files('standalone.c'),
  'bench': files('bench.c'),
}
