"""The records that every layer shares: rows, filters, requests and lists. They hold no policy."""
