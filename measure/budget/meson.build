budget_sources = files('choose.c', 'menus.c', 'trial.c')
