"""Finding a case in a worker, and calling it as asv would."""
