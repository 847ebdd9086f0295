suites += {'quality': files('families.c', 'quality.c')}
