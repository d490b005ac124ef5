"""Reads one photo's bytes, and says in a user's words why that, or decoding them, failed.

A worker's piece of a batch: it reads and hashes each photo, and decodes it or leaves its bytes for the card.
"""

import os
import re
import signal
import struct
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from math import nan
from mmap import PAGESIZE
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError, TransientError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.subprocesses import cause_of_exit
from gpu_hcp.core.urls import is_url
from gpu_hcp.decode.decoder import decode, jpeg_capture, open_header
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.metadata import UNKNOWN, Capture
from gpu_hcp.decode.pixels import DecodeOptions, Size, upright_size
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.containers import Member
from gpu_hcp.readers.hashes import HASH_BYTES, FileHashes, hashes_of
from gpu_hcp.readers.remote_prefetch import UNKNOWN_SIZE, Fetch, Place, fetched_ahead
from gpu_hcp.readers.sources import Files, Run, Sources
from gpu_hcp.workers import Loss, WorkerContext

MAX_FILE_BYTES = 1 << 30
# A larger file shows its header before it is read whole.
_LARGE_FILE_BYTES = 1 << 25
_NO_ROOM = memoryview(b"")
_OWN_DESCRIPTORS = re.compile(r"^/(?:dev|proc/self)/fd/|^/dev/stdin$")
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def places_in(sources: Sources, owner: int) -> Iterator[Place]:
    """Each one's path, or None if it has no file to read. Objects are fetched meanwhile."""
    places = chain.from_iterable(_places(run, owner) for run in sources.runs)
    if any(is_url(run.root) for run in sources.runs):
        return fetched_ahead(places, MAX_FILE_BYTES)
    return map(itemgetter(0, 1), places)


def _places(run: Run, owner: int) -> Iterable[tuple[str | None, Member | Fetch | None, int]]:
    """With their sizes. Paths that mean ``owner``'s descriptors go on doing so."""
    if isinstance(run, Files):
        paths = map((os.path.join(run.root, "") + run.folder).__add__, run.names)
        if run.members:
            return zip(
                paths, map(run.members.one, range(len(run)), run.names), run.members.places[:, 1].tolist(), strict=True
            )
        return zip(
            paths, repeat(None), repeat(UNKNOWN_SIZE) if run.stamps is None else run.stamps[:, 0].tolist(), strict=False
        )
    if run.root is None or run.error is not None:
        return [(None, None, 0)]
    if run.content is not None:
        return [(run.location, Fetch(len(run.content), run.content), 0)]
    own = _OWN_DESCRIPTORS.sub(lambda met: f"/proc/{owner}/fd/" + "0" * ("stdin" in met[0]), run.location)
    return [(own, run.member, run.member.size if run.member else UNKNOWN_SIZE)]


def read_file(path: str, member: Member | Fetch | None, room: memoryview = _NO_ROOM) -> bytes | memoryview:
    """If the file fits, the result is the start of ``room``."""
    if member or is_url(path):
        _check_size(member.size if member else 1)
        _check_size(len(data := member.read() if member else remote_of(path).read(path)))
        if len(data) >= len(room):
            return data
        room[: len(data)] = data
        return room[: len(data)]
    if room and (fitted := Store.read_into(path, room)):
        return room[:fitted]
    if "\0" in path:
        raise InputError("no such file")
    if (size := Store.size(path)) is None:
        raise InputError("not a regular file")
    _check_size(size)
    if size > _LARGE_FILE_BYTES:
        with open(path, "rb") as stream, quietly:
            open_header(stream)
    return Store.read(path, size)


def hash_files(worker: WorkerContext, sources: Sources) -> list[FileHashes | None]:
    """A worker's job. None for a file that cannot be read."""
    found: list[FileHashes | None] = [None] * len(sources)
    for row, (path, member) in enumerate(places_in(sources, worker.owner)):
        if path is not None and row not in worker.losses:
            worker.mark[0] = row
            try:
                found[row] = hashes_of(read_file(path, member))
            except Exception:  # Decoding will meet it again, and name it.
                continue
    return found


def problem_of(error: Exception, path: str = "") -> Problem:
    """Of all OSErrors, only the system's have a number, and those may pass."""
    transient = isinstance(error, TransientError | MemoryError) or (
        isinstance(error, OSError) and error.errno is not None
    )
    if isinstance(error, FileNotFoundError):
        dangling = not is_url(path) and Store.entry(path) is Entry.DANGLING
        return Problem("a link to a file that does not exist" if dangling else "no such file", transient)
    return Problem(_reason(error), transient)


def problem_of_loss(loss: Loss, decoding: bool) -> Problem:
    """The file is to blame only if it was being decoded, and nobody ended the worker, as when memory runs out."""
    if loss.seconds is not None:
        return Problem(
            f"{'the decoder' if decoding else 'reading'} did not finish within {loss.seconds:g} seconds", not decoding
        )
    if decoding and -loss.code not in _FROM_OUTSIDE:
        return Problem(f"the decoder crashed on it ({cause_of_exit(loss.code)})")
    return Problem(f"the worker that read it was ended ({cause_of_exit(loss.code)})", True)


def _reason(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"cannot read the file: {error.strerror}"
    if isinstance(error, MemoryError):
        return "not enough memory to decode it"
    detail = " ".join(str(error).split()) or type(error).__name__
    if re.search("truncated|unexpected end of file", detail, re.IGNORECASE):
        return "the file is truncated"
    return f"damaged or unsupported image: {detail}"


def _check_size(size: int) -> None:
    if size == 0:
        raise InputError("the file is empty")
    if size > MAX_FILE_BYTES:
        raise InputError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB; save a smaller copy")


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
    worker: WorkerContext, layout: Layout, first: int, sources: Sources, options: DecodeOptions, share: float
) -> Report:
    """Fills the rows from ``first`` on. The card gets ``share`` of the plain JPEGs, as far as there is room."""
    options, read_metadata = options._replace(memory_lock=worker.alone), options.read_metadata
    pixels, files, facts = layout.pixels(worker.memory), layout.files(worker.memory), layout.facts(worker.memory)
    at, end = first * layout.room, (first + len(sources)) * layout.room
    problems, mark, losses = {}, worker.mark, worker.losses
    started, plain_seconds, plain_pixels = perf_counter(), 0.0, 0
    for row, (path, member) in enumerate(places_in(sources, worker.owner), first):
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
