"""Saved models and pickles.

A `Snapshot` is what either holds of an index. `archive` and `pickles` write the newest format, and
read no other: `migrate` turns each older one into it.
"""
