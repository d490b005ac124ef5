"""A worker's piece of a batch: it reads and hashes each photo, and decodes it or leaves its bytes for the card."""

import struct
from math import nan
from mmap import PAGESIZE
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gpu_hcp.io.images.batch import Problem
from gpu_hcp.io.images.decoder import decode, jpeg_capture
from gpu_hcp.io.images.files import places_in, problem_of, problem_of_loss, read_file
from gpu_hcp.io.images.hashes import HASH_BYTES, FileHashes, hashes_of
from gpu_hcp.io.images.jpeg import plain_header
from gpu_hcp.io.images.metadata import UNKNOWN, Capture
from gpu_hcp.io.images.pixels import DecodeOptions, Size, upright_size
from gpu_hcp.io.images.sources import Sources
from gpu_hcp.io.workers import Seat

FACTS = np.dtype(
    [
        ("content_hash", "u1", HASH_BYTES),
        ("picture_hash", "u1", HASH_BYTES),
        ("dimensions", "<u4", 2),  # Width and height, upright, in the original's pixels.
        ("taken", "S25"),
        ("position", "<f8", 2),
        ("orientation", "u1"),  # The EXIF orientation that was undone, 1 to 8.
        ("file_span", "<i8", 2),  # Where its bytes start and end, if they wait for a card to decode them. Else zeros.
    ]
)
"""What a worker writes about each photo besides its pixels. Each field becomes a column of the batch."""
_PACKED = struct.Struct(f"<{HASH_BYTES}s{HASH_BYTES}s2I25s2dB2q")


def write_facts(
    table: memoryview, row: int, hashes: FileHashes, size: Size, orientation: int, capture: Capture, span: Size = (0, 0)
) -> None:
    """Into the bytes of an array of ``FACTS``, in a fifth of the time that NumPy takes."""
    taken, position = (capture.taken or "").encode(), capture.position or (nan, nan)
    _PACKED.pack_into(table, row * _PACKED.size, *hashes, *size, taken, *position, orientation, *span)


class Layout(NamedTuple):
    """Of the shared memory: ``rows`` of pixels, as many of facts, and ``room`` bytes a row for files."""

    rows: int
    side: int
    room: int

    @property
    def size(self) -> int:
        return self._facts_start + self.rows * FACTS.itemsize

    def pixels(self, memory: memoryview) -> np.ndarray:
        return np.ndarray((self.rows, self.side, self.side, 3), np.uint8, memory)

    def files(self, memory: memoryview) -> memoryview:
        return memory[self._files_start : self._facts_start]

    def facts(self, memory: memoryview) -> memoryview:
        return memory[self._facts_start :]

    @property
    def _files_start(self) -> int:
        """The pixels get pages of their own, as only they are pinned."""
        return -(-self.rows * self.side**2 * 3 // PAGESIZE) * PAGESIZE

    @property
    def _facts_start(self) -> int:
        return self._files_start + self.rows * self.room


class Report(NamedTuple):
    problems: dict[int, Problem]
    """By row of the memory."""
    seconds: float
    plain_seconds: float
    plain_pixels: int
    """Of the photos that were decoded here, though a card could have."""


def read_piece(
    seat: Seat, layout: Layout, first: int, sources: Sources, options: DecodeOptions, share: float
) -> Report:
    """Fills the rows from ``first`` on. The card gets ``share`` of the plain JPEGs, as far as there is room."""
    options, read_metadata = options._replace(memory_lock=seat.alone), options.read_metadata
    pixels, files, facts = layout.pixels(seat.memory), layout.files(seat.memory), layout.facts(seat.memory)
    at, end = first * layout.room, (first + len(sources)) * layout.room
    problems, mark, losses = {}, seat.mark, seat.losses
    started, plain_seconds, plain_pixels = perf_counter(), 0.0, 0
    for row, (path, member) in enumerate(places_in(sources, seat.owner), first):
        if path is None:
            continue
        if losses and (loss := losses.get(2 * row) or losses.get(2 * row + 1)):
            problems[row] = problem_of_loss(loss, decoding=2 * row + 1 in losses)
            continue
        try:
            mark[0] = 2 * row
            data = read_file(path, member, files[at : end if int((row + 1) * share) > int(row * share) else at])
            hashes = hashes_of(data) if read_metadata else FileHashes()
            mark[0] += 1
            header = plain_header(data, options.apply_icc) if share else None
            if header and isinstance(data, memoryview):
                width, height, orientation, has_metadata = header
                capture = jpeg_capture(bytes(data)) if read_metadata and has_metadata else UNKNOWN
                size, start, at = upright_size((width, height), orientation), at, at + len(data)
                write_facts(facts, row, hashes, size, orientation, capture, (start, at))
                continue
            before = perf_counter()
            decoded = decode(bytes(data), options)
            pixels[row], size, orientation, capture = decoded
            write_facts(facts, row, hashes, size, orientation, capture)
            if header:
                plain_seconds += perf_counter() - before
                plain_pixels += header[0] * header[1]
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            problems[row] = problem_of(error, path)
    return Report(problems, perf_counter() - started, plain_seconds, plain_pixels)
