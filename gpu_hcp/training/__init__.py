"""Trains models from labelled photos, from an index, or from words alone."""
