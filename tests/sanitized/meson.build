suites += {
  'threads': files('threads.c'),
}
