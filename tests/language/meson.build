suites += {
  'scheme': files('scheme.c'),
  'formulas': files('formulas.c'),
  'default_recipe': files('default_recipe.c'),
  'nested': files('nested.c'),
  'grids': files('grids.c'),
  'catalog': files('catalog.c'),
}
