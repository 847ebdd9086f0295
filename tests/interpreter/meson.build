suites += {
  'answers': files('answers.c'),
  'checker': files('checker.c'),
  'views': files('views.c'),
}
