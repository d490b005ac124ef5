"""The feed: workers fill batches in shared memory, a bounded number ahead of the consumer, who touches only batches.

How photos are to be read, as every call that reads some hands it down.

Shares plain JPEGs between a card's decoder and the cores, by timing both on the user's own photos.
"""

import os
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array
from gpu_hcp.core.errors import UsageError
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.readers.batch import Batch, Problem, Rebatcher
from gpu_hcp.readers.finder import Finder
from gpu_hcp.readers.hashes import FileHashes
from gpu_hcp.readers.sources import Run, Source
from gpu_hcp.readers.worker_jobs import FACTS, Layout, Report, problem_of, read_piece, write_facts
from gpu_hcp.workers import Job, WorkerPool
from gpu_hcp_kernels.threads import thread_count

if TYPE_CHECKING:
    from gpu_hcp.decode.nvjpeg import Sent


class LoaderOptions(NamedTuple):
    """What is None suits the device."""

    batch_size: int | None = None
    workers: int | None = None
    progress: bool = False
    wary: int = 0
    """This many of the first photos are kept from a card's decoder, which runs in this process."""


DEFAULT_LOADER = LoaderOptions()


FIRST_SHARE = 1 / 8
"""Small, as a card whose hardware decoder is missing is about as fast as one core."""
LEAST_SHARE = 1 / 32
"""Of either route, so that both go on being timed."""
_MEMORY = 0.75
_FIXED = {"auto": None, "cores": 0.0, "card": 1.0}


def fixed_share() -> float | None:
    """The card's, if ``GPU_HCP_DECODE`` settles it."""
    name = os.environ.get("GPU_HCP_DECODE") or "auto"
    if name not in _FIXED:
        raise UsageError(f"GPU_HCP_DECODE is {name!r}: use {', '.join(_FIXED)}")
    return _FIXED[name]


class DecodeBalancer:
    """``share`` is the card's. With it, the card and ``cores`` workers would finish a batch together."""

    def __init__(self, cores: int, fixed: float | None = None) -> None:
        self._cores, self._fixed = cores, fixed is not None
        self.share = FIRST_SHARE if fixed is None else fixed
        self._sums, self._warm = np.zeros(5), False

    def learn(self, reports: Sequence[Report], card_seconds: float, card_pixels: int) -> None:
        """From one batch. The card's first is left out, as it includes starting the decoder."""
        warm, self._warm = self._warm, self._warm or card_pixels > 0
        if self._fixed or not (warm and reports):
            return
        self._sums *= _MEMORY
        self._sums += [*np.sum([report[1:] for report in reports], 0), card_seconds, card_pixels]
        all_seconds, core_seconds, core_pixels, seconds, pixels = self._sums.tolist()
        if core_pixels and pixels:
            core, card = core_seconds / core_pixels, seconds / pixels
            other = (all_seconds - core_seconds) / (core_pixels + pixels)
            self.share = min(max((other + core) / (self._cores * card + core), LEAST_SHARE), 1 - LEAST_SHARE)


_BATCHES_AHEAD = 2
ROOM = 1 << 20
"""For each photo of a batch, the bytes of files that may wait for the card. What does not fit, a core decodes."""


class GpuDecoding(NamedTuple):
    """Where the pixels are wanted, and which photos it decodes itself."""

    device: str
    share: float | None = None
    """Of the plain JPEGs. If None, it is found by timing."""
    wary: int = 0
    """This many of the first photos are all left to the cores."""


@dataclass
class _Pending:
    first: int
    """Its first row in the shared memory."""
    batch: Batch
    """The photos, with the columns that they came with."""
    problems: dict[int, Problem]
    """By row of the shared memory."""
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
    card: GpuDecoding | None = None,
) -> Generator[Batch, None, None]:
    """Decode photos in worker processes, and yield them ``batch_size`` at a time. Closing it stops the workers.

    A batch has the column ``pixels``, uint8 [n, side, side, 3], and one for each field of ``FACTS``. The pixels are a
    NumPy array or, with a ``card`` that has the memory for them, a tensor on it. If the ``inputs`` are batches, their
    columns are passed on. They are advanced on the consumer's thread only.
    """
    if min(options.side, batch_size, workers) < 1:
        raise UsageError(
            f"the batch size ({batch_size}), the workers ({workers}) and the side ({options.side}) must be at least 1"
        )
    slots = 1 + max(_BATCHES_AHEAD, 2 * workers // batch_size) + bool(card)
    layout = Layout(slots * batch_size, options.side, ROOM if card and card.share != 0 else 0)
    with ExitStack() as stack:
        stream = stack.enter_context(closing(inputs.runs())) if isinstance(inputs, Finder) else inputs
        feed = _Feed(stack, Rebatcher(stream), layout, options, batch_size, workers, card)
        reading: deque[_Pending] = deque()
        sending: deque[_Pending] = deque()
        while True:
            while len(reading) + len(sending) < slots and (started := feed.start()):
                reading.append(started)
            if reading:
                sending.append(feed.collect(reading.popleft()))
            # A card decodes the next batch while the consumer has this one.
            if len(sending) > bool(card and reading):
                yield feed.finish(sending.popleft())
            elif not reading:
                return


class _Feed:
    def __init__(
        self,
        stack: ExitStack,
        portions: Rebatcher,
        layout: Layout,
        options: DecodeOptions,
        size: int,
        workers: int,
        card: GpuDecoding | None,
    ) -> None:
        self._portions, self._layout, self._options = portions, layout, options
        self._size, self._workers, self._card, self._taken, self._sender = size, workers, card, 0, None
        self._pool = stack.enter_context(closing(WorkerPool(workers, layout.size)))
        self._pixels, self._table = layout.pixels(self._pool.memory), layout.facts(self._pool.memory)
        self._facts = np.frombuffer(self._table, FACTS)
        self._router = DecodeBalancer(min(workers, thread_count()), card.share if card else 0.0)
        if card:
            from gpu_hcp.decode.nvjpeg import GpuDecoder

            sender = GpuDecoder(card.device, self._pixels, layout.files(self._pool.memory), options.resample)
            self._sender = stack.enter_context(closing(sender))

    def start(self) -> _Pending | None:
        """Sets the workers to the next batch; None at the end."""
        first, problems = self._taken % len(self._pixels), dict[int, Problem]()
        batch = self._portions.take(self._size, lambda source, at: self._settled(source, first + at, problems))
        if not batch:
            return None
        pending, step = _Pending(first, batch, problems), -(-len(batch) // self._workers)
        share = 0.0 if self._card and self._taken < self._card.wary else self._router.share
        for start in range(0, len(batch), step):
            self._submit(pending, start, start + step, share)
        self._taken += self._size
        return pending

    def collect(self, pending: _Pending) -> _Pending:
        """Waits for the workers, and sets the card to its share."""
        self._wait(pending)
        if self._sender:
            # Pinning takes longer than copying a few batches without it.
            pin = self._taken >= len(self._pixels) and len(pending.batch) == self._size
            facts = self._facts[pending.rows].copy()
            pending.sent = self._sender.start(pending.first, facts, pending.succeeded(), pin)
        return pending

    def finish(self, pending: _Pending) -> Batch:
        if not (self._sender and pending.sent):
            return self._decoded(pending, self._pixels[pending.rows][pending.succeeded()])
        sent = pending.sent.result()
        self._router.learn(pending.reports, sent.seconds, sent.decoded_pixels)
        for place in sent.refused:
            self._submit(pending, place, place + 1, 0.0)
        self._wait(pending)
        return self._decoded(pending, self._sender.handed_over(sent, self._pixels[pending.rows], pending.succeeded()))

    def _submit(self, pending: _Pending, start: int, end: int, share: float) -> None:
        piece = pending.batch.sources.cut(start, end)
        if any(run.root is not None for run in piece.runs):
            job = self._pool.submit(read_piece, self._layout, pending.first + start, piece, self._options, share)
            pending.jobs.append(job)

    def _settled(self, source: Source, row: int, problems: dict[int, Problem]) -> Source:
        """A picture in memory is squared at once: the caller's generator may close or overwrite it on its next step."""
        if source.error is not None:
            problems[row] = Problem(source.error)
        if source.picture is None:
            return source
        try:
            with quietly:
                decoded = square(source.picture, self._options)
            self._pixels[row] = decoded.pixels
            write_facts(self._table, row, FileHashes(), decoded.size, decoded.orientation, decoded.capture)
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            problems[row] = problem_of(error)
        return Source(source.name)

    def _wait(self, pending: _Pending) -> None:
        while pending.jobs:
            pending.reports.append(report := self._pool.result(pending.jobs.pop()))
            pending.problems |= report.problems

    def _decoded(self, pending: _Pending, pixels: Array) -> Batch:
        """Add the workers' results to the batch. ``pixels`` has a row for each photo that did not fail."""
        batch = pending.batch.with_failures({row - pending.first: why for row, why in pending.problems.items()})
        facts = self._facts[pending.rows][pending.succeeded()]
        return batch.with_columns({name: facts[name].copy() for name in FACTS.names or ()} | {"pixels": pixels})
