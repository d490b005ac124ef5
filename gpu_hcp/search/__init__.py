"""Exact search, filtering and listing over an index's rows."""
