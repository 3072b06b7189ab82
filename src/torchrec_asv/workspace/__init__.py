"""A folder with an asv.conf.json: its settings, its files, and the wiring of what is below."""
