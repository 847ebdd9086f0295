suites += {
  'checkpoints': files('../files/fixture.c', 'kinds.c', 'made.c'),
  'model_parts': files('../files/fixture.c', 'made.c', 'parts.c'),
}
