"""Benchmarks. `pytest bench` is the quick comparison, and `--long` adds every other suite."""
