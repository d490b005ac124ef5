"""The jobs that worker processes run: reading, hashing and decoding photos, or leaving their bytes for the GPU.

It also defines the layout of the shared memory.
"""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from mmap import PAGESIZE
from operator import itemgetter
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.store import Store
from gpu_hcp.core.system import path_of_descriptor
from gpu_hcp.core.urls import is_url
from gpu_hcp.decode.decoder import decode, jpeg_capture
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.jpeg_tables import header_for_gpu
from gpu_hcp.decode.metadata import UNKNOWN
from gpu_hcp.decode.pixels import DecodeOptions, Size, upright_size
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.containers import Member
from gpu_hcp.readers.describing import StampedDescription, describe_photo, surroundings_of
from gpu_hcp.readers.hashes import HASH_BYTES, FileHashes, hashes_of
from gpu_hcp.readers.plain_files import MAX_FILE_BYTES, check_size, read_plain_file
from gpu_hcp.readers.problems import is_dead_link, problem_of, problem_of_loss
from gpu_hcp.readers.remote_prefetch import (
    UNKNOWN_SIZE,
    Content,
    Fetch,
    Place,
    Unpacked,
    fetched_ahead,
    is_file_in_archive,
)
from gpu_hcp.readers.sources import Files, Run, Sources
from gpu_hcp.workers import WorkerContext
from gpu_hcp_kernels.jpeg import HEADER

_NO_BUFFER = memoryview(b"")
_UNDESCRIBED = StampedDescription()
_SizedPlace = tuple[str | None, Content, int]
_OWN_DESCRIPTORS = re.compile(r"^/(?:dev|proc/self)/fd/|^/dev/stdin$")


def places_in(
    sources: Sources, owner: int, redirects: Mapping[int, Unpacked | str | None] | None = None
) -> Iterator[Place]:
    """Yield each source's path (None if it has no file) and what gives its bytes. Remote objects are prefetched.

    ``owner`` is the id of the process that the sources came from. ``redirects`` replace the sources at those positions
    by bytes that are unpacked already, by another path or URL, or by nothing.
    """
    places: Iterable[_SizedPlace] = chain.from_iterable(_sized_locations(run, owner) for run in sources.runs)
    if redirects:
        places = (_redirected(redirects[row]) if row in redirects else place for row, place in enumerate(places))
    if any(is_url(run.root) for run in sources.runs) or any(map(is_url, (redirects or {}).values())):
        return fetched_ahead(places, MAX_FILE_BYTES)
    return map(itemgetter(0, 1), places)


def _sized_locations(run: Run, owner: int) -> Iterable[_SizedPlace]:
    """Return a run's paths, members and sizes. Paths such as ``/dev/fd/3`` are redirected to the process ``owner``."""
    if isinstance(run, Files):
        paths = map((os.path.join(run.root, "") + run.folder).__add__, run.names)
        if run.members:
            return zip(paths, map(run.members.one, range(len(run)), run.names), run.members.sizes.tolist(), strict=True)
        return zip(
            paths, repeat(None), repeat(UNKNOWN_SIZE) if run.stamps is None else run.stamps[:, 0].tolist(), strict=False
        )
    if run.content is not None:
        return [(run.location, Fetch(len(run.content), run.content), 0)]
    if run.root is None or run.error is not None:
        return [(None, None, 0)]
    path = _OWN_DESCRIPTORS.sub(lambda match: path_of_descriptor(owner, 0 if "stdin" in match[0] else ""), run.location)
    return [(path, run.member, run.member.size if run.member else UNKNOWN_SIZE)]


def _redirected(target: Unpacked | str | None) -> _SizedPlace:
    return (target.path, target, 0) if isinstance(target, Unpacked) else (target, None, UNKNOWN_SIZE)


def read_file(path: str, content: Content, buffer: memoryview = _NO_BUFFER) -> bytes | memoryview:
    """Return a photo's bytes. If they fit in ``buffer``, they are put there, and the result is a view of its start."""
    if not content and not is_url(path):
        fitted = Store.read_into(path, buffer) if buffer else 0
        return buffer[:fitted] if fitted else read_plain_file(path)
    if content and (not isinstance(content, Member) or is_file_in_archive(content)):
        check_size(content.size)
    check_size(len(data := content.read() if content else read_plain_file(path)))
    if len(data) >= len(buffer):
        return data
    buffer[: len(data)] = data
    return buffer[: len(data)]


FACTS = np.dtype(
    [
        ("content_hash", "u1", HASH_BYTES),
        ("picture_hash", "u1", HASH_BYTES),
        ("dimensions", "<u4", 2),  # Width and height, upright, in the original's pixels.
        ("taken", "S25"),
        ("taken_source", "u1"),
        ("position", "<f8", 2),
        ("sidecar_stamp", "<i8"),
        ("orientation", "u1"),  # The EXIF orientation that was undone, 1 to 8.
        ("file_span", "<i8", 2),  # The start and end of its scan if that waits for the GPU, and otherwise zeros.
    ]
)
"""What a worker writes about each photo besides its pixels. Each field becomes a column of the batch."""
_PACKED = struct.Struct(f"<{HASH_BYTES}s{HASH_BYTES}s2I25sB2dqB2q")


def write_facts(
    table: memoryview,
    row: int,
    hashes: FileHashes,
    size: Size,
    orientation: int,
    about: StampedDescription,
    span: Size = (0, 0),
) -> None:
    """Write one row into the bytes of an array of ``FACTS``. This takes a fifth of the time that NumPy does."""
    _PACKED.pack_into(table, row * _PACKED.size, *hashes, *size, *about.stored(), orientation, *span)


class Layout(NamedTuple):
    """The layout of the shared memory. For each row it has an image, ``room`` bytes for files, and its ``FACTS``.

    Where there is room for files, each row also has a ``HEADER`` for the GPU's decoder.
    """

    rows: int
    side: int
    room: int

    @property
    def size(self) -> int:
        return self._facts_start + self.rows * FACTS.itemsize

    def pixels(self, memory: memoryview) -> np.ndarray:
        return np.ndarray((self.rows, self.side, self.side, 3), np.uint8, memory)

    def files(self, memory: memoryview) -> memoryview:
        return memory[self._files_start : self._headers_start]

    def headers(self, memory: memoryview) -> memoryview:
        return memory[self._headers_start : self._facts_start]

    def facts(self, memory: memoryview) -> memoryview:
        return memory[self._facts_start :]

    @property
    def _files_start(self) -> int:
        """The offset of the files, on a page boundary, because they and the pixels are pinned apart."""
        return -(-self.rows * self.side**2 * 3 // PAGESIZE) * PAGESIZE

    @property
    def _headers_start(self) -> int:
        return self._files_start + self.rows * self.room

    @property
    def _facts_start(self) -> int:
        return self._headers_start + (self.rows * HEADER.itemsize if self.room else 0)


@dataclass
class Report:
    """The result of ``read_piece``: what has no fixed size, and measurements for ``bench`` and the batch size."""

    photos: int
    problems: dict[int, Problem] = field(default_factory=dict)
    """The failures, by row of the shared memory."""
    keywords: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """Those of the photos that have any, by row of the shared memory."""
    windows: dict[int, np.ndarray] = field(default_factory=dict)
    """Those of the very long pictures, by row of the shared memory."""
    seconds: float = 0.0
    decoding_seconds: float = 0.0
    decoding_cpu_seconds: float = 0.0
    """Unlike ``decoding_seconds``, it leaves out the time in which other processes had the core."""
    plain_bytes: int = 0
    """The size of all files that a GPU could decode."""


def read_piece(
    worker: WorkerContext,
    layout: Layout,
    first: int,
    sources: Sources,
    options: DecodeOptions,
    room: tuple[int, int] | None,
    redirects: Mapping[int, Unpacked | str | None],
) -> Report:
    """Read and decode part of a batch in a worker, into the shared memory's rows from ``first`` on.

    If there is a ``room``, which is a span of ``Layout.files``, plain JPEGs that fit are left there for the GPU.
    """
    options, read_metadata = options._replace(memory_lock=worker.alone), options.read_metadata
    pixels, files, facts = layout.pixels(worker.memory), layout.files(worker.memory), layout.facts(worker.memory)
    headers, (offset, end) = layout.headers(worker.memory), room or (0, 0)
    report, mark, losses, started = Report(len(sources)), worker.mark, worker.losses, perf_counter()
    photos = zip(places_in(sources, worker.owner, redirects), surroundings_of(sources), strict=True)
    for row, ((path, member), surroundings) in enumerate(photos, first):
        if path is None:
            continue
        if losses and (loss := losses.get(2 * row) or losses.get(2 * row + 1)):
            report.problems[row] = problem_of_loss(loss, decoding=2 * row + 1 in losses)
            continue
        try:
            # If the worker dies, the mark tells the pool where: it is even while reading, and odd while decoding.
            mark[0] = 2 * row
            data = read_file(path, member, files[offset:end])
            hashes = hashes_of(data) if read_metadata else FileHashes()
            mark[0] += 1
            before, cpu_before = perf_counter(), process_time()
            if plain := plain_header(data, options.apply_icc) if room else None:
                report.plain_bytes += len(data)
            if plain and isinstance(data, memoryview) and (for_gpu := header_for_gpu(data)):
                (width, height, orientation, has_metadata), (header, scan_start) = plain, for_gpu
                content = bytes(data) if read_metadata and has_metadata else None
                capture = jpeg_capture(content) if content else UNKNOWN
                size = upright_size((width, height), orientation)
                headers[row * len(header) : (row + 1) * len(header)] = header
                span = offset + scan_start, offset + len(data)
                offset += len(data)
            else:
                span = 0, 0
                pixels[row], size, orientation, capture, windows = decode(content := bytes(data), options)
                if windows is not None:
                    report.windows[row] = windows
            about = describe_photo(surroundings, capture, content) if read_metadata else _UNDESCRIBED
            if about.description.keywords:
                report.keywords[row] = about.description.keywords
            write_facts(facts, row, hashes, size, orientation, about, span)
            report.decoding_cpu_seconds += process_time() - cpu_before
            report.decoding_seconds += perf_counter() - before
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            report.problems[row] = problem_of(error, path)
            # No stamp tells when a table's dead link is back, and a crawl has too many to ask again in every run.
            if row - first in redirects and is_dead_link(error, path):
                report.problems[row] = report.problems[row]._replace(transient=False)
    report.seconds = perf_counter() - started
    return report
