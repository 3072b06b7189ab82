"""Benchmarks of torchrec-asv itself. docs/accuracy.md holds their results."""
