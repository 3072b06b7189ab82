"""A folder with an asv.conf.json: its settings, its files, and the bench that measures for it."""
