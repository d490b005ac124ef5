"""The jobs that worker processes run: reading, hashing and decoding photos, or leaving their bytes for the GPU.

It also defines the layout of the shared memory, and turns errors into reasons that a user can understand.
"""

import os
import re
import signal
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from math import nan
from mmap import PAGESIZE
from operator import itemgetter
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError, TransientError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.subprocesses import cause_of_exit
from gpu_hcp.core.urls import is_url
from gpu_hcp.decode.decoder import decode, jpeg_capture, open_header
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.jpeg_scan import prepare_for_gpu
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
# A larger file's header is checked before the whole file is read.
_LARGE_FILE_BYTES = 1 << 25
_NO_BUFFER = memoryview(b"")
_OWN_DESCRIPTORS = re.compile(r"^/(?:dev|proc/self)/fd/|^/dev/stdin$")
_EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def places_in(sources: Sources, owner: int) -> Iterator[Place]:
    """Yield each source's path (None if it has no file) and its member or download. Remote objects are prefetched.

    ``owner`` is the id of the process that the sources came from.
    """
    places = chain.from_iterable(_sized_locations(run, owner) for run in sources.runs)
    if any(is_url(run.root) for run in sources.runs):
        return fetched_ahead(places, MAX_FILE_BYTES)
    return map(itemgetter(0, 1), places)


def _sized_locations(run: Run, owner: int) -> Iterable[tuple[str | None, Member | Fetch | None, int]]:
    """Return a run's paths, members and sizes. Paths such as ``/dev/fd/3`` are redirected to the process ``owner``."""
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
    path = _OWN_DESCRIPTORS.sub(lambda match: f"/proc/{owner}/fd/{'0' if 'stdin' in match[0] else ''}", run.location)
    return [(path, run.member, run.member.size if run.member else UNKNOWN_SIZE)]


def read_file(path: str, member: Member | Fetch | None, buffer: memoryview = _NO_BUFFER) -> bytes | memoryview:
    """Return a photo's bytes. If they fit in ``buffer``, they are put there, and the result is a view of its start."""
    if member or is_url(path):
        _check_size(member.size if member else 1)
        _check_size(len(data := member.read() if member else remote_of(path).read(path)))
        if len(data) >= len(buffer):
            return data
        buffer[: len(data)] = data
        return buffer[: len(data)]
    if buffer and (fitted := Store.read_into(path, buffer)):
        return buffer[:fitted]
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
    """Hash each source's file in a worker. The result is None for a file that cannot be read."""
    hashes: list[FileHashes | None] = [None] * len(sources)
    for row, (path, member) in enumerate(places_in(sources, worker.owner)):
        if path is not None and row not in worker.losses:
            worker.mark[0] = row
            try:
                hashes[row] = hashes_of(read_file(path, member))
            except Exception:  # Decoding will hit the same error, and report it.
                continue
    return hashes


def problem_of(error: Exception, path: str = "") -> Problem:
    """Describe an error. An OSError is transient if it has an errno, which only those from the system do."""
    transient = isinstance(error, TransientError | MemoryError) or (
        isinstance(error, OSError) and error.errno is not None
    )
    if isinstance(error, FileNotFoundError):
        dangling = not is_url(path) and Store.entry(path) is Entry.DANGLING
        return Problem("a link to a file that does not exist" if dangling else "no such file", transient)
    return Problem(_reason(error), transient)


def problem_of_loss(loss: Loss, decoding: bool) -> Problem:
    """Describe a worker's crash or timeout.

    The file is blamed only if it was being decoded, and the worker was not killed from outside, as it is when memory
    runs out.
    """
    if loss.seconds is not None:
        return Problem(
            f"{'the decoder' if decoding else 'reading'} did not finish within {loss.seconds:g} seconds", not decoding
        )
    if decoding and -loss.code not in _EXTERNAL_SIGNALS:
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
        ("file_span", "<i8", 2),  # The start and end of its bytes if they wait for the GPU, and otherwise zeros.
    ]
)
"""What a worker writes about each photo besides its pixels. Each field becomes a column of the batch."""
_PACKED = struct.Struct(f"<{HASH_BYTES}s{HASH_BYTES}s2I25s2dB2q")


def write_facts(
    table: memoryview, row: int, hashes: FileHashes, size: Size, orientation: int, capture: Capture, span: Size = (0, 0)
) -> None:
    """Write one row into the bytes of an array of ``FACTS``. This takes a fifth of the time that NumPy does."""
    taken, position = (capture.taken or "").encode(), capture.position or (nan, nan)
    _PACKED.pack_into(table, row * _PACKED.size, *hashes, *size, taken, *position, orientation, *span)


class Layout(NamedTuple):
    """The layout of the shared memory: ``rows`` images, ``room`` bytes per row for files, and ``rows`` of ``FACTS``."""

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
        """The offset of the files, on a page boundary, because only the pixels' pages are pinned."""
        return -(-self.rows * self.side**2 * 3 // PAGESIZE) * PAGESIZE

    @property
    def _facts_start(self) -> int:
        return self._files_start + self.rows * self.room


@dataclass
class Report:
    """The result of ``read_piece``: its failures, and measurements for ``bench`` and for balancing the CPU and GPU."""

    photos: int
    problems: dict[int, Problem] = field(default_factory=dict)
    """The failures, by row of the shared memory."""
    seconds: float = 0.0
    decoding_seconds: float = 0.0
    decoding_cpu_seconds: float = 0.0
    """Unlike ``decoding_seconds``, it leaves out the time in which other processes had the core."""
    plain_bytes: int = 0
    """The size of all files that a GPU could decode."""
    plain_seconds: float = 0.0
    plain_pixels: int = 0
    """The pixels of those files that the worker decoded itself, in ``plain_seconds``."""

    def count(
        self, header: tuple[int, ...] | None, size: int, for_gpu: bool, seconds: float, cpu_seconds: float
    ) -> None:
        """Add a file of ``size`` bytes with that ``plain_header``, which was decoded or else prepared for the GPU."""
        self.decoding_seconds += seconds
        self.decoding_cpu_seconds += cpu_seconds
        if header:
            self.plain_bytes += size
        if header and not for_gpu:
            self.plain_seconds += seconds
            self.plain_pixels += header[0] * header[1]


class GpuShare(NamedTuple):
    """The fraction of the plain JPEGs to leave undecoded for the GPU, and the span of ``Layout.files`` to hold them."""

    share: float
    start: int
    end: int


def read_piece(
    worker: WorkerContext, layout: Layout, first: int, sources: Sources, options: DecodeOptions, for_gpu: GpuShare
) -> Report:
    """Read and decode part of a batch in a worker, into the shared memory's rows from ``first`` on."""
    options, read_metadata = options._replace(memory_lock=worker.alone), options.read_metadata
    pixels, files, facts = layout.pixels(worker.memory), layout.files(worker.memory), layout.facts(worker.memory)
    share, offset, end = for_gpu
    report, mark, losses, started = Report(len(sources)), worker.mark, worker.losses, perf_counter()
    for row, (path, member) in enumerate(places_in(sources, worker.owner), first):
        if path is None:
            continue
        if losses and (loss := losses.get(2 * row) or losses.get(2 * row + 1)):
            report.problems[row] = problem_of_loss(loss, decoding=2 * row + 1 in losses)
            continue
        try:
            # If the worker dies, the mark tells the pool where: it is even while reading, and odd while decoding.
            mark[0] = 2 * row
            is_gpus_turn = int((row + 1) * share) > int(row * share)
            data = read_file(path, member, files[offset : end if is_gpus_turn else offset])
            hashes = hashes_of(data) if read_metadata else FileHashes()
            mark[0] += 1
            before, cpu_before = perf_counter(), process_time()
            header = plain_header(data, options.apply_icc) if share else None
            length = 0
            if header and isinstance(data, memoryview):
                width, height, orientation, has_metadata = header
                capture = jpeg_capture(bytes(data)) if read_metadata and has_metadata else UNKNOWN
                size = upright_size((width, height), orientation)
                with suppress(Exception):  # If numba cannot run here, that is no fault of the photo's.
                    length = prepare_for_gpu(data)
            if not length:
                pixels[row], size, orientation, capture = decode(bytes(data), options)
            write_facts(facts, row, hashes, size, orientation, capture, (offset, offset + length) if length else (0, 0))
            offset += length
            report.count(header, len(data), bool(length), perf_counter() - before, process_time() - cpu_before)
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            report.problems[row] = problem_of(error, path)
    report.seconds = perf_counter() - started
    return report
