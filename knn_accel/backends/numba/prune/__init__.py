"""Orders of the rows in space, so that a query can skip most of them."""
