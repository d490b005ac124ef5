"""Writes an index's tags to XMP sidecars, without hiding, leaking or overruling the user's own metadata.

``export`` chooses the photos, and ``writer`` brings the sidecars of each up to date. It merges ``keywords`` and other
``properties`` into a ``packet``, whose ``record`` tells what gpu-hcp wrote from what the user has edited since.
"""
