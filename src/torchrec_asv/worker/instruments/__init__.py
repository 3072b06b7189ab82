"""What watches a case's calls: the clock, counts, memory, leaks, traces and line times."""
