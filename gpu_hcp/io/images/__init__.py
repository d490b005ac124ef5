"""Finds photos, and decodes them into batches of pixels while the caller computes."""

from gpu_hcp.io.images.batch import Batch, Columns, Failure, Photo, Problem
from gpu_hcp.io.images.batches import Card, read_batches
from gpu_hcp.io.images.finder import Finder
from gpu_hcp.io.images.pixels import DecodeOptions
from gpu_hcp.io.images.reading import QUIETLY, Reading
from gpu_hcp.io.images.shards import member_key
from gpu_hcp.io.images.source import ImageInput, Source
from gpu_hcp.io.images.sources import Files, Run, Sources

__all__ = [
    "QUIETLY",
    "Batch",
    "Card",
    "Columns",
    "DecodeOptions",
    "Failure",
    "Files",
    "Finder",
    "ImageInput",
    "Photo",
    "Problem",
    "Reading",
    "Run",
    "Source",
    "Sources",
    "member_key",
    "read_batches",
]
