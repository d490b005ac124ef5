"""What reading photos gave: what is known about each, or why it failed."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import NamedTuple

import numpy as np

from gpu_hcp.io.images.hashes import HASH_BYTES, FileHashes
from gpu_hcp.io.images.metadata import Capture
from gpu_hcp.io.images.pixels import Size
from gpu_hcp.io.images.source import Source
from gpu_hcp.io.images.sources import Sources

FACTS = np.dtype(
    [
        ("content_hash", "u1", HASH_BYTES),
        ("picture_hash", "u1", HASH_BYTES),
        ("dimensions", "<u4", 2),  # Width and height, upright, in the original's pixels.
        ("taken", "S25"),
        ("position", "<f8", 2),
        ("orientation", "u1"),  # The EXIF orientation that was undone, 1 to 8.
        ("file", "<i8", 2),  # Where its bytes start and end, if they wait for a card to decode them. Else zeros.
    ]
)
_PACKED = struct.Struct(f"<{HASH_BYTES}s{HASH_BYTES}s2I25s2dB2q")


def write_facts(
    table: memoryview, row: int, hashes: FileHashes, size: Size, orientation: int, capture: Capture, file: Size = (0, 0)
) -> None:
    """Into the bytes of an array of ``FACTS``, in a fifth of the time that NumPy takes."""
    taken, position = (capture.taken or "").encode(), capture.position or (nan, nan)
    _PACKED.pack_into(table, row * _PACKED.size, *hashes, *size, taken, *position, orientation, *file)


class Failure(NamedTuple):
    image: str
    reason: str


class Problem(NamedTuple):
    reason: str
    passing: bool = False
    """Whether it may be gone another time."""


class Photo(NamedTuple):
    source: Source
    error: str | None = None
    size: Size = (0, 0)
    orientation: int = 1


@dataclass(frozen=True, eq=False)
class Photos:
    """Photos in input order, failures included. Iterating makes an object of each, which an index has no need of."""

    sources: Sources
    facts: np.ndarray
    """``FACTS`` [n]; of no meaning for a failure."""
    problems: dict[int, Problem]
    """By place, in order."""

    def __len__(self) -> int:
        return len(self.facts)

    @cached_property
    def good(self) -> np.ndarray:
        """bool [n]."""
        good = np.ones(len(self), bool)
        good[list(self.problems)] = False
        return good

    def failures(self) -> list[Failure]:
        return [Failure(self.sources[row].name, problem.reason) for row, problem in self.problems.items()]

    def __iter__(self) -> Iterator[Photo]:
        columns = self.sources, self.facts["dimensions"].tolist(), self.facts["orientation"].tolist()
        for row, (source, (width, height), orientation) in enumerate(zip(*columns, strict=True)):
            problem = self.problems.get(row)
            yield Photo(source, problem.reason) if problem else Photo(source, None, (width, height), orientation)


NO_PHOTOS = Photos(Sources(), np.empty(0, FACTS), {})
