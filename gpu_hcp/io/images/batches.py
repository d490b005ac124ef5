"""The feed: workers fill batches in shared memory, a bounded number ahead of the consumer, who touches only batches."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.io.images.files import problem_of
from gpu_hcp.io.images.finder import Finder
from gpu_hcp.io.images.hashes import FileHashes
from gpu_hcp.io.images.photo import FACTS, Photos, Problem, write_facts
from gpu_hcp.io.images.pieces import Layout, Order, Report, read_piece
from gpu_hcp.io.images.pixels import BILINEAR, square
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.images.routing import Router
from gpu_hcp.io.images.source import Source
from gpu_hcp.io.images.sources import Portions, Run, Sources
from gpu_hcp.io.workers import Crew, Job
from gpu_hcp_kernels.threads import thread_count

if TYPE_CHECKING:
    from gpu_hcp.io.images.card import Sent

_BATCHES_AHEAD = 2
ROOM = 1 << 20
"""For each photo of a batch, the bytes of files that may wait for the card. What does not fit, a core decodes."""


class Batch(NamedTuple):
    photos: Photos
    pixels: Any
    """uint8 [n, side, side, 3], an array or a tensor: a row for each photo that did not fail."""


class Card(NamedTuple):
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
    sources: Sources
    problems: dict[int, Problem]
    jobs: list[Job] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    sent: "Future[Sent] | None" = None

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self.sources))


def read_batches(
    sources: Iterable[Run],
    side: int,
    batch_size: int,
    workers: int,
    described: bool = False,
    card: Card | None = None,
    resample: int = BILINEAR,
    managed: bool = True,
) -> Generator[Batch, None, None]:
    """Yields batches of ``batch_size`` photos, the last one shorter. Closing it stops the workers.

    Pixels are a NumPy array or, with a ``card`` that has the memory for them, a tensor on it.
    ``sources`` is advanced on the consumer's thread only. If ``described``, photos get their hash, date and position.
    If ``managed``, their colour profiles are applied.
    """
    if min(side, batch_size, workers) < 1:
        raise UsageError(
            f"the batch size ({batch_size}), the workers ({workers}) and the side ({side}) must be at least 1"
        )
    slots = 1 + max(_BATCHES_AHEAD, 2 * workers // batch_size) + bool(card)
    layout = Layout(slots * batch_size, side, ROOM if card and card.share != 0 else 0)
    order = Order(layout, resample, described, managed)
    with ExitStack() as stack:
        runs = stack.enter_context(closing(sources.runs())) if isinstance(sources, Finder) else sources
        feed = _Feed(stack, Portions(runs), order, batch_size, workers, card)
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
        self, stack: ExitStack, portions: Portions, order: Order, size: int, workers: int, card: Card | None
    ) -> None:
        self._portions, self._order, self._size, self._workers = portions, order, size, workers
        layout, self._card, self._taken, self._sender = order.layout, card, 0, None
        self._crew = stack.enter_context(closing(Crew(workers, layout.size)))
        self._pixels, self._table = layout.pixels(self._crew.memory), layout.facts(self._crew.memory)
        self._facts = np.frombuffer(self._table, FACTS)
        self._router = Router(min(workers, thread_count()), card.share if card else 0.0)
        if card:
            from gpu_hcp.io.images.card import Sender

            sender = Sender(card.device, self._pixels, layout.files(self._crew.memory), order.resample)
            self._sender = stack.enter_context(closing(sender))

    def start(self) -> _Pending | None:
        """Sets the workers to the next batch; None at the end."""
        first, runs, problems = self._taken % len(self._pixels), [], dict[int, Problem]()
        row = first
        for run in self._portions.take(self._size):
            runs.append(self._settled(run, row, problems) if isinstance(run, Source) else run)
            row += 1 if isinstance(run, Source) else len(run)
        if not runs:
            return None
        pending, step = _Pending(first, Sources(runs), problems), -(-(row - first) // self._workers)
        share = 0.0 if self._card and self._taken < self._card.wary else self._router.share
        for start in range(0, row - first, step):
            piece = pending.sources.cut(start, start + step)
            if any(run.root is not None for run in piece.runs):
                pending.jobs.append(self._crew.submit(read_piece, self._order, first + start, piece, share))
        self._taken += self._size
        return pending

    def collect(self, pending: _Pending) -> _Pending:
        """Waits for the workers, and sets the card to its share."""
        self._wait(pending)
        if self._sender:
            photos = self._photos(pending)
            # Pinning takes longer than copying a few batches without it.
            pin = self._taken >= len(self._pixels) and len(photos) == self._size
            pending.sent = self._sender.start(pending.first, photos, pin)
        return pending

    def finish(self, pending: _Pending) -> Batch:
        if not (self._sender and pending.sent):
            photos = self._photos(pending)
            return Batch(photos, self._pixels[pending.rows][photos.good])
        sent = pending.sent.result()
        self._router.learn(pending.reports, sent.seconds, sent.decoded_pixels)
        for place in sent.refused:
            piece = pending.sources.cut(place, place + 1)
            pending.jobs.append(self._crew.submit(read_piece, self._order, pending.first + place, piece, 0.0))
        self._wait(pending)
        photos = self._photos(pending)
        pixels = self._sender.handed_over(sent, self._pixels[pending.rows], photos.good)
        return Batch(photos, pixels)

    def _settled(self, source: Source, row: int, problems: dict[int, Problem]) -> Source:
        """A picture in memory is squared at once: the caller's generator may close or overwrite it on its next step."""
        if source.error is not None:
            problems[row] = Problem(source.error)
        if source.picture is None:
            return source
        try:
            layout, resample, _, managed = self._order
            with quietly:
                decoded = square(source.picture, layout.side, resample, managed=managed)
            self._pixels[row] = decoded.pixels
            write_facts(self._table, row, FileHashes(), decoded.size, decoded.orientation, decoded.capture)
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            problems[row] = problem_of(error)
        return Source(source.name)

    def _wait(self, pending: _Pending) -> None:
        while pending.jobs:
            pending.reports.append(report := self._crew.result(pending.jobs.pop()))
            pending.problems |= report.problems

    def _photos(self, pending: _Pending) -> Photos:
        problems = {row - pending.first: pending.problems[row] for row in sorted(pending.problems)}
        return Photos(pending.sources, self._facts[pending.rows].copy(), problems)
