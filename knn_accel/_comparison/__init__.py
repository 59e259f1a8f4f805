"""Comparing the backends on a file of rows, for `python -m knn_accel FILE` and `pytest bench`.

`data` reads the file, `timing` gives each tool as many queries as it has time for, `agreement`
compares answers, and `command` prints what those find.
"""
