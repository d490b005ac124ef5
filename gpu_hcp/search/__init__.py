"""Exact search over an index's rows."""
