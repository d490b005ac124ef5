"""Decodes image files of every supported format into upright RGB squares."""
