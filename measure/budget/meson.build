budget_sources = files('choose.c', 'codebook.c', 'menus.c', 'rows.c', 'speed.c', 'trial.c')
