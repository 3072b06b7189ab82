"""Two targets, paired directly: `diff`, `explain` and `doctor`."""
