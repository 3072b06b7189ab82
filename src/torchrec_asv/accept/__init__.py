"""Slowdowns that are intended: the entries of accepted.toml, and reading and writing that file."""
