"""Finds photos, and decodes them into batches of pixels while the caller computes."""

from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.readers.batch import Batch, Columns, Failure, Photo, Problem
from gpu_hcp.readers.containers import member_key
from gpu_hcp.readers.finder import Finder
from gpu_hcp.readers.loader import DEFAULT_LOADER, GpuDecoding, LoaderOptions, read_batches
from gpu_hcp.readers.sources import Files, ImageInput, Run, Source, Sources

__all__ = [
    "DEFAULT_LOADER",
    "Batch",
    "Columns",
    "DecodeOptions",
    "Failure",
    "Files",
    "Finder",
    "GpuDecoding",
    "ImageInput",
    "LoaderOptions",
    "Photo",
    "Problem",
    "Run",
    "Source",
    "Sources",
    "member_key",
    "read_batches",
]
