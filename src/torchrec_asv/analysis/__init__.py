"""What the numbers mean. No I/O and no torch."""
