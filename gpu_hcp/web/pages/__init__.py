"""Writes HTML pages. Each is one self-contained document, in which every name is escaped."""
