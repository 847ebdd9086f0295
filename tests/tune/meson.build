suites += {
  'tune_search': files('search.c'),
  'tune_profile': files('profile.c'),
  'tune': files('tune.c'),
}
