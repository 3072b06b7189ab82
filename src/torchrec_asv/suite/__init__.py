"""The cases: installed benchmarks, a workspace's own, and those made from scripts and tables."""
