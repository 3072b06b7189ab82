"""What every package shares: records, errors, the cache and running programs."""
