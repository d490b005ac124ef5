"""Finds photos, and decodes them into batches of pixels while the caller computes."""

from gpu_hcp.io.images.batches import Batch, Card, read_batches
from gpu_hcp.io.images.finder import Finder
from gpu_hcp.io.images.photo import Failure, Photo, Photos, Problem
from gpu_hcp.io.images.reading import QUIETLY, Reading
from gpu_hcp.io.images.shards import member_key
from gpu_hcp.io.images.source import ImageInput, Source
from gpu_hcp.io.images.sources import Files, Run, Sources

__all__ = [
    "QUIETLY",
    "Batch",
    "Card",
    "Failure",
    "Files",
    "Finder",
    "ImageInput",
    "Photo",
    "Photos",
    "Problem",
    "Reading",
    "Run",
    "Source",
    "Sources",
    "member_key",
    "read_batches",
]
