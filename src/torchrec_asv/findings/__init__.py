"""What a stored history says: its changes, their culprits, and what became of them."""
