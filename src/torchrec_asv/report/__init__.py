"""How people see the results."""
