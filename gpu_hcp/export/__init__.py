"""Tables, record files, XMP sidecars and GraphML."""
