"""Teaches an index concepts by example, from what it holds."""
