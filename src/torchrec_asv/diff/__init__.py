"""`diff` and `explain`: from two revisions to the outcome of a change, and its report."""
