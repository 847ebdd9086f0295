suites += {
  'matrix': files('cells.c', 'matrix.c', 'pairs.c'),
}
