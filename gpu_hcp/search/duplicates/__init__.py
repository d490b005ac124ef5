"""Finds the copies among an index's photos: candidates by a forest, distances by their sketches, and then groups."""
