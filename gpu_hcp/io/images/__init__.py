"""Finds photos, and decodes them into batches of pixels while the caller computes."""

from gpu_hcp.io.images.batches import Batch, read_ahead, read_batches
from gpu_hcp.io.images.finder import Files, Finder
from gpu_hcp.io.images.photo import Failure, Photo, content_hash
from gpu_hcp.io.images.reading import QUIETLY, Reading
from gpu_hcp.io.images.shards import member_key
from gpu_hcp.io.images.source import ImageInput, Source

__all__ = [
    "QUIETLY",
    "Batch",
    "Failure",
    "Files",
    "Finder",
    "ImageInput",
    "Photo",
    "Reading",
    "Source",
    "content_hash",
    "member_key",
    "read_ahead",
    "read_batches",
]
