"""The data loader: worker processes decode batches into shared memory, a bounded number ahead of the consumer."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.core.arrays import Array
from gpu_hcp.core.errors import UsageError
from gpu_hcp.decode.metadata import UNKNOWN, capture_of
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.readers.batch import Batch, Problem, Rebatcher
from gpu_hcp.readers.describing import Surroundings, describe_photo, keyword_column
from gpu_hcp.readers.finder import Finder
from gpu_hcp.readers.hashes import FileHashes
from gpu_hcp.readers.problems import problem_of
from gpu_hcp.readers.remote_prefetch import Unpacked
from gpu_hcp.readers.sources import Run, Source
from gpu_hcp.readers.unpacking import MemoryFiles, Unpacking
from gpu_hcp.readers.worker_jobs import FACTS, Layout, Report, read_piece, write_facts
from gpu_hcp.workers import Job, WorkerPool
from gpu_hcp_kernels.jpeg import HEADER

if TYPE_CHECKING:
    from gpu_hcp.decode.gpu_decoder import Jpegs, Sent

ROOM = 1 << 20
"""The bytes of buffer, per photo of a full batch, for files that wait for the GPU. Larger files get smaller batches."""
_SPARE_ROOM = 1.25
"""Files vary in size, so a batch has this many times the room that files of the mean size would need."""
_FIRST_BATCHES = 96
"""The most photos in a batch that a GPU decodes before the files' size is known, so that large ones fit too."""
_BATCHES_AHEAD = 2


@dataclass
class LoaderSeconds:
    """The time that the workers together have spent on reading and on decoding, and a GPU on decoding."""

    reading: float = 0.0
    decoding: float = 0.0
    gpu_decoding: float = 0.0


class LoaderOptions(NamedTuple):
    """The data loader's options. Those that are None get a default that suits the device."""

    batch_size: int | None = None
    workers: int | None = None
    progress: bool = False
    cpu_only_count: int = 0
    """How many of the first photos are decoded on the CPU only, because a GPU's decoder runs in the main process."""
    seconds: LoaderSeconds | None = None
    """If given, the loader adds its times to it."""
    find_copies: Callable[[np.ndarray], np.ndarray] | None = None
    """Takes a batch's content hashes, and returns bool [n]: the photos that skip the model as its ``copies``."""


DEFAULT_LOADER = LoaderOptions()


class GpuDecoding(NamedTuple):
    """The GPU that the pixels are delivered to, and which photos it decodes itself."""

    device: str
    decodes: bool = True
    """Whether the GPU decodes the plain JPEGs."""
    cpu_only_count: int = 0
    """How many of the first photos are decoded on the CPU only."""


@dataclass
class _Pending:
    """A batch that is being read or decoded."""

    first: int
    """Its first row in the shared memory."""
    batch: Batch
    """The photos, with the columns that they came with."""
    problems: dict[int, Problem]
    """The failures so far, by row of the shared memory."""
    windows: dict[int, np.ndarray]
    """The windows of the very long pictures so far, by row of the shared memory."""
    unpacking: Unpacking
    is_for_gpu: bool
    """Whether its plain JPEGs are left for the GPU."""
    redirects: dict[int, Unpacked | str | None] | None = None
    """Where the images of tables' rows are, by position in the batch. None until the decoding is submitted."""
    jobs: list[Job] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    sent: "Future[Sent] | None" = None

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self.batch))

    def succeeded(self) -> np.ndarray:
        mask = np.ones(len(self.batch), bool)
        mask[[row - self.first for row in self.problems]] = False
        return mask


def read_batches(
    inputs: Iterable[Run | Batch],
    options: DecodeOptions,
    batch_size: int,
    workers: int,
    gpu: GpuDecoding | None = None,
    seconds: LoaderSeconds | None = None,
) -> Generator[Batch, None, None]:
    """Decode photos in worker processes, and yield them ``batch_size`` at a time. Closing it stops the workers.

    A batch has the column ``pixels``, uint8 [n, side, side, 3], ``keywords``, and one for each field of ``FACTS``.
    The pixels are a NumPy array or, if ``gpu`` names a GPU with enough memory, a tensor on that GPU. If the ``inputs``
    are batches, their columns are passed on. The inputs are advanced only on the consumer's thread.

    If any picture was cut into windows, the column ``windows`` has those for it, and None for the other photos.
    """
    if min(options.side, batch_size, workers) < 1:
        raise UsageError(
            f"the batch size ({batch_size}), the workers ({workers}) and the side ({options.side}) must be at least 1"
        )
    slots = 1 + max(_BATCHES_AHEAD, 2 * workers // batch_size) + bool(gpu)
    layout = Layout(slots * batch_size, options.side, ROOM if gpu and gpu.decodes else 0)
    with ExitStack() as stack:
        stream = stack.enter_context(closing(inputs.runs())) if isinstance(inputs, Finder) else inputs
        loader = _Loader(
            stack, Rebatcher(stream), layout, options, batch_size, workers, gpu, seconds or LoaderSeconds()
        )
        reading: deque[_Pending] = deque()
        sending: deque[_Pending] = deque()
        while True:
            while len(reading) + len(sending) < slots and (started := loader.start()):
                reading.append(started)
            # The newest batch's tables are unpacked while the consumer has the oldest batch.
            for pending in list(reading)[:-1]:
                loader.decode(pending)
            if reading:
                sending.append(loader.collect(reading.popleft()))
            # A GPU decodes the next batch while the consumer has this one, so one batch is held back.
            if len(sending) > bool(gpu and reading):
                yield loader.finish(sending.popleft())
            elif not reading:
                return


class _Loader:
    """Takes each batch through ``start``, ``decode``, ``collect`` and ``finish``, in a ring of shared slots."""

    def __init__(
        self,
        stack: ExitStack,
        rebatcher: Rebatcher,
        layout: Layout,
        options: DecodeOptions,
        size: int,
        workers: int,
        gpu: GpuDecoding | None,
        seconds: LoaderSeconds,
    ) -> None:
        self._rebatcher, self._layout, self._options, self._seconds = rebatcher, layout, options, seconds
        self._size, self._workers, self._gpu, self._gpu_decoder = size, workers, gpu, None
        self._taken = self._photo_count = 0  # The rows of the slots that were used so far, and the photos in them.
        self._memory_files = stack.enter_context(closing(MemoryFiles()))  # Before the pool, to be closed after it.
        self._pool = stack.enter_context(closing(WorkerPool(workers, layout.size)))
        self._pixels, self._table = layout.pixels(self._pool.memory), layout.facts(self._pool.memory)
        self._facts = np.frombuffer(self._table, FACTS)
        self._headers = np.frombuffer(layout.headers(self._pool.memory), HEADER)
        self._next_size = min(size, _FIRST_BATCHES) if layout.room else size
        if gpu:
            from gpu_hcp.decode.gpu_decoder import GpuDecoder

            decoder = GpuDecoder(gpu.device, self._pixels, layout.files(self._pool.memory), options.resample)
            self._gpu_decoder = stack.enter_context(closing(decoder))

    def start(self) -> _Pending | None:
        """Start the workers on the next batch. Return None when the inputs are exhausted."""
        first, problems = self._taken % len(self._pixels), dict[int, Problem]()
        windows: dict[int, np.ndarray] = {}
        batch = self._rebatcher.take(
            self._next_size,
            lambda source, position: self._prepare_source(source, first + position, problems, windows),
        )
        if not batch:
            return None
        is_for_gpu = bool(self._gpu and self._gpu.decodes and self._photo_count >= self._gpu.cpu_only_count)
        unpacking = Unpacking(self._pool, self._workers, self._memory_files, batch.sources)
        pending = _Pending(first, batch, problems, windows, unpacking, is_for_gpu)
        if not pending.unpacking:
            self.decode(pending)
        self._taken, self._photo_count = self._taken + self._size, self._photo_count + len(batch)
        return pending

    def decode(self, pending: _Pending) -> None:
        """Wait for a batch's tables to be unpacked, and share out its photos among the workers, unless that is done."""
        if pending.redirects is not None:
            return
        pending.redirects, step = {}, -(-len(pending.batch) // self._workers)
        for position, redirect in pending.unpacking.result().items():
            if isinstance(redirect, Problem):
                pending.problems[pending.first + position] = redirect
            pending.redirects[position] = None if isinstance(redirect, Problem) else redirect
        for start in range(0, len(pending.batch), step):
            self._submit(pending, start, start + step, pending.is_for_gpu)

    def collect(self, pending: _Pending) -> _Pending:
        """Wait for the workers, and start the GPU on its part of the batch."""
        self.decode(pending)
        self._wait(pending)
        if self._gpu_decoder:
            pin = self._taken > len(self._pixels)  # Pinning takes longer than copying a few batches without it.
            pending.sent = self._gpu_decoder.start(pending.rows, self._jpegs(pending), pin)
            self._next_size = self._size_that_fits(pending.reports)
        return pending

    def finish(self, pending: _Pending) -> Batch:
        """Wait for the GPU, have the workers decode any files that it refused, and return the decoded batch."""
        if not (self._gpu_decoder and pending.sent):
            return self._decoded(pending, self._pixels[pending.rows][pending.succeeded()])
        sent = pending.sent.result()
        self._seconds.gpu_decoding += sent.seconds
        for place in sent.refused:
            self._submit(pending, place, place + 1, is_for_gpu=False)
        self._wait(pending)
        return self._decoded(
            pending, self._gpu_decoder.take_pixels(sent, self._pixels[pending.rows], pending.succeeded())
        )

    def _jpegs(self, pending: _Pending) -> "Jpegs":
        """Return the files that the workers have left for the GPU."""
        from gpu_hcp.decode.gpu_decoder import Jpegs

        positions = np.flatnonzero(pending.succeeded() & (self._facts["file_span"][pending.rows, 1] > 0))
        facts = self._facts[rows := pending.first + positions]
        return Jpegs(positions, facts["file_span"], self._headers[rows], facts["orientation"])

    def _size_that_fits(self, reports: list[Report]) -> int:
        """Return how many photos like the reported ones a batch may have, so that the GPU's files fit in its room."""
        if not (plain_bytes := sum(report.plain_bytes for report in reports)):
            return self._size
        each = _SPARE_ROOM * plain_bytes / sum(report.photos for report in reports)
        return min(max(int(self._size * self._layout.room / each), self._workers), self._size)

    def _submit(self, pending: _Pending, start: int, end: int, is_for_gpu: bool) -> None:
        """Give the photos from ``start`` to ``end`` to a worker, with their part of the batch's room for files."""
        piece, layout = pending.batch.sources.cut(start, end), self._layout
        if any(run.root is not None or (isinstance(run, Source) and run.content is not None) for run in piece.runs):
            offset, each = pending.first * layout.room, self._size * layout.room // len(pending.batch)
            room = (offset + start * each, offset + (start + len(piece)) * each) if is_for_gpu else None
            known = pending.redirects or {}
            redirects = {row - start: known[row] for row in range(start, end) if row in known} if known else {}
            first = pending.first + start
            pending.jobs.append(self._pool.submit(read_piece, layout, first, piece, self._options, room, redirects))

    def _prepare_source(
        self, source: Source, row: int, problems: dict[int, Problem], windows: dict[int, np.ndarray]
    ) -> Source:
        """Record a source's error, or resize its in-memory image, and return the source to put in the batch.

        An image is resized at once, because the caller's generator may close or overwrite it on its next step.
        """
        if source.error is not None:
            problems[row] = Problem(source.error)
        if source.picture is None:
            return source
        try:
            with quietly:
                decoded = square(source.picture, self._options)
                capture = capture_of(source.picture) if isinstance(source.picture, Image.Image) else UNKNOWN
            self._pixels[row] = decoded.pixels
            if decoded.windows is not None:
                windows[row] = decoded.windows
            about = describe_photo(Surroundings(os.path.basename(source.path or "")), capture, None)
            write_facts(self._table, row, FileHashes(), decoded.size, decoded.orientation, about)
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            problems[row] = problem_of(error)
        return Source(source.name, path=source.path)

    def _wait(self, pending: _Pending) -> None:
        while pending.jobs:
            pending.reports.append(report := self._pool.result(pending.jobs.pop()))
            pending.problems |= report.problems
            pending.windows |= report.windows
            self._seconds.reading += report.seconds - report.decoding_seconds
            self._seconds.decoding += report.decoding_cpu_seconds

    def _decoded(self, pending: _Pending, pixels: Array) -> Batch:
        """Add the workers' results to the batch. ``pixels`` has a row for each photo that did not fail."""
        pending.unpacking.release()
        batch = pending.batch.with_failures({row - pending.first: why for row, why in pending.problems.items()})
        facts = self._facts[pending.rows][pending.succeeded()]
        keywords = {row - pending.first: words for report in pending.reports for row, words in report.keywords.items()}
        columns = {name: facts[name].copy() for name in FACTS.names or ()}
        columns["keywords"] = keyword_column(len(pending.batch), keywords)[pending.succeeded()]
        if pending.windows:
            windows = map(pending.windows.get, range(pending.rows.start, pending.rows.stop))
            columns["windows"] = np.fromiter(windows, object)[pending.succeeded()]
        return batch.with_columns(columns | {"pixels": pixels})
