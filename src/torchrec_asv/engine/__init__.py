"""The engine: it pairs workers, takes samples and returns plain records."""
