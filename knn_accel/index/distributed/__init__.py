"""Dask arrays as queries or as training rows. Imported only once the caller has passed one.

Everything here builds ordinary Dask graphs around `Index`. Dask schedules them, and recomputes
what a lost worker held.
"""
