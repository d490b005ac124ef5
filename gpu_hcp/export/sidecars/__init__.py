"""Writes an index's tags to XMP sidecars, without hiding, leaking or overruling the user's own metadata.

The module ``export`` chooses the photos, and ``writer`` updates each photo's sidecars. ``keywords``, ``properties``
and ``markers`` merge metadata into an XMP packet. A ``metadata.record`` inside the packet distinguishes what gpu-hcp
wrote from what the user has edited since. A video is treated as one photo, with the tags of all its shots.
"""
