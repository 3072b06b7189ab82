"""Following a history: measuring its commits, and pinning its changes to them."""
