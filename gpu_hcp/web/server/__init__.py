"""The local page over an index. ``routes`` answer it, from a ``session``, behind a ``guard``."""
