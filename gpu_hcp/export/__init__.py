"""Writes results as terminal tables, record files, XMP sidecars and GraphML."""
