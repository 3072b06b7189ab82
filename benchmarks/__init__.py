"""The benchmark suite: plain asv classes, one file per subject."""
