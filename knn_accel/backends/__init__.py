"""Implementations of distance, top-k and vote. `protocol` says what each must provide."""
