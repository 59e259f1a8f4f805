"""Indexes: they pick a backend, cut a request into batches, and keep the memory limit."""
