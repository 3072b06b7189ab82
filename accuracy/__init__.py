"""Benchmarks of torchrec-asv itself. docs/method.md holds their results."""
