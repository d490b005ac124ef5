"""A worker's piece of a batch: it reads and hashes each photo, and decodes it or leaves its bytes for the card."""

from mmap import PAGESIZE
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gpu_hcp.io.images.decoder import decode, jpeg_capture
from gpu_hcp.io.images.files import places_in, problem_of, problem_of_loss, read_file
from gpu_hcp.io.images.hashes import FileHashes, hashes_of
from gpu_hcp.io.images.jpeg import plain_header
from gpu_hcp.io.images.metadata import UNKNOWN
from gpu_hcp.io.images.photo import FACTS, Problem, write_facts
from gpu_hcp.io.images.pixels import upright_size
from gpu_hcp.io.images.sources import Sources
from gpu_hcp.io.workers import Seat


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


class Order(NamedTuple):
    layout: Layout
    resample: int
    described: bool
    """Whether photos get their hash, date and position."""
    managed: bool = True
    """Whether colour profiles are applied."""


class Report(NamedTuple):
    problems: dict[int, Problem]
    """By row of the memory."""
    seconds: float
    plain_seconds: float
    plain_pixels: int
    """Of the photos that were decoded here, though a card could have."""


def read_piece(seat: Seat, order: Order, first: int, sources: Sources, share: float) -> Report:
    """Fills the rows from ``first`` on. The card gets ``share`` of the plain JPEGs, as far as there is room."""
    layout, resample, described, managed = order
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
            hashes = hashes_of(data) if described else FileHashes()
            mark[0] += 1
            header = plain_header(data, managed) if share else None
            if header and isinstance(data, memoryview):
                width, height, orientation, has_metadata = header
                capture = jpeg_capture(bytes(data)) if described and has_metadata else UNKNOWN
                size, start, at = upright_size((width, height), orientation), at, at + len(data)
                write_facts(facts, row, hashes, size, orientation, capture, (start, at))
                continue
            before = perf_counter()
            decoded = decode(bytes(data), layout.side, resample, described, seat.alone, managed)
            pixels[row], size, orientation, capture = decoded
            write_facts(facts, row, hashes, size, orientation, capture)
            if header:
                plain_seconds += perf_counter() - before
                plain_pixels += header[0] * header[1]
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            problems[row] = problem_of(error, path)
    return Report(problems, perf_counter() - started, plain_seconds, plain_pixels)
