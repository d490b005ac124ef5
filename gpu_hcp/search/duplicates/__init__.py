"""Finds the copies among an index's photos: candidates by their sketches, confirmed on the files, and then grouped."""
