suites += {
  'matmul_answers': files('answers.c', 'rig.c'),
  'matmul_checker': files('checker.c'),
  'matmul_hosts': files('hosts.c', 'rig.c'),
  'matmul_layouts': files('layouts.c', 'rig.c'),
  'matmul_maps': files('maps.c', 'rig.c'),
  'matmul_outliers': files('outliers.c', 'rig.c'),
  'matmul_refusals': files('refusals.c', 'rig.c'),
}
