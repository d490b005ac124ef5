"""The local web server for an index. ``guard`` checks each request, and ``routes`` answers it from a ``session``."""
