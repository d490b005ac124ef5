"""HTML pages. Each is one document that loads nothing else, and escapes every name."""
