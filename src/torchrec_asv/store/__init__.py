"""The only code that writes results: atomic, locked and versioned."""
