"""From neighbours to results, written once for every backend and kind of index."""
