"""What watches a case's calls: the clock, counts, memory, leaks, traces and line times.

count_table.py lists the exact counts. runtime/instrument.py has the shape that all hooks share.
"""
