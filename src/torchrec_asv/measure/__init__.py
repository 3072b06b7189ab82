"""Any case at any size, measured once and never stored."""
