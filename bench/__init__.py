"""Benchmarks. `pytest bench` runs them, and `python -m bench` writes the comparison in docs/."""
