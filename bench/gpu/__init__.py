"""The cuda backend on a real card. `python -m bench.gpu` runs everything."""
