"""Exact search written against an array namespace `xp`, so NumPy and CuPy run the same code.

Queries meet the training rows one slab at a time (`dense_scan`). A matrix product screens the slab
(`screen`), the survivors get their exact rdist (`distance`) and are merged into the running top-k
(`topk`). Rows with missing values have a screen of their own (`missing`). Slabs are converted as
they are needed, so no copy of the training set is kept.
"""
