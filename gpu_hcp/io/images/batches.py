"""Reads and decodes photos on worker threads, a bounded number of batches ahead of the consumer."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_hcp.core.errors import GpuHcpError, InputError, UsageError
from gpu_hcp.io.images.decoder import DeviceJpeg, decode, for_device, jpeg_capture
from gpu_hcp.io.images.isolation import Children
from gpu_hcp.io.images.photo import Photo
from gpu_hcp.io.images.pixels import BILINEAR, Decoded, square
from gpu_hcp.io.images.quiet import quietly
from gpu_hcp.io.images.source import Source
from gpu_hcp.io.images.workers import Workers

if TYPE_CHECKING:
    from gpu_hcp.io.images.device import DeviceDecoder

_BATCHES_AHEAD = 2
# A decode that the consumer has awaited for this long is done again in a child process. Waits are
# counted, and the clock is not read, so that a suspended program does not take every photo for stuck.
_WAIT_SECONDS, _WAITS_UNTIL_STUCK = 1.0, 30
# File bytes that one batch may hold for the GPU. Photos past this are decoded on the CPU.
_DEVICE_BYTES = 1 << 31


@dataclass(frozen=True, slots=True)
class Batch:
    photos: list[Photo]  # In input order, failures included.
    pixels: Any  # uint8 [n, side, side, 3], an array or a tensor: a row for each photo without error.


@dataclass(slots=True)
class _Job:
    photo: Photo
    row: np.ndarray  # [side, side, 3], filled in place.
    jpeg: DeviceJpeg | None = None  # Set instead of the row if the device is to decode it.
    decoding: tuple[threading.Thread, bytes] | None = None
    waits: int = 0
    finished: bool = False


@dataclass(slots=True)
class _Pending:
    """A batch whose rows the workers are filling."""

    pixels: np.ndarray
    jobs: list[_Job] = field(default_factory=list)
    unfinished: int = 0
    device_bytes: int = 0
    done: threading.Event = field(default_factory=threading.Event)
    fault: GpuHcpError | None = None  # Not a photo's.


def read_batches(
    sources: Iterable[Source],
    side: int,
    batch_size: int,
    workers: int,
    described: bool = False,
    device: str | None = None,
    resample: int = BILINEAR,
) -> Generator[Batch, None, None]:
    """Yields batches of ``batch_size`` sources, the last one shorter. Closing it stops the workers.

    Pixels are a NumPy array, or with ``device`` a tensor on it; a GPU then decodes the JPEGs itself.
    ``sources`` is advanced on the consumer's thread only, ``read_ahead`` sources early at most.
    If ``described``, each photo gets its ``content_hash`` and ``capture``.
    """
    if min(side, batch_size, workers) < 1:
        raise UsageError(
            f"the batch size ({batch_size}), the workers ({workers}) and the side ({side}) must be at least 1"
        )
    ahead = read_ahead(batch_size, workers) // batch_size - 1
    queue: deque[Callable[[], Batch]] = deque()
    with ExitStack() as stack:
        decoder = None
        if device is not None:
            from gpu_hcp.io.images.device import DeviceDecoder

            decoder = stack.enter_context(closing(DeviceDecoder(device, resample)))
        reader = stack.enter_context(closing(_Reader(side, resample, workers, described, decoder)))
        remaining = iter(sources)
        while result := reader.start(remaining, batch_size):
            queue.append(result)
            if len(queue) > ahead:
                yield queue.popleft()()
        while queue:
            yield queue.popleft()()


def read_ahead(batch_size: int, workers: int) -> int:
    """The most sources that ``read_batches`` has taken and not yet yielded."""
    return batch_size * (1 + max(_BATCHES_AHEAD, 2 * workers // batch_size))


class _Reader:
    def __init__(
        self, side: int, resample: int, workers: int, described: bool, decoder: "DeviceDecoder | None"
    ) -> None:
        self._side, self._resample, self._described, self._decoder = side, resample, described, decoder
        self._how = side, resample, described
        self._workers, self._children = Workers(workers), Children()
        self._lock = threading.Lock()
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._children.interrupt()
        self._workers.close()
        self._children.close()

    def start(self, sources: Iterator[Source], count: int) -> Callable[[], Batch] | None:
        """Sets the workers to the next ``count`` sources. Returns what waits for them; None at the end."""
        pending = _Pending(np.empty((count, self._side, self._side, 3), np.uint8))
        files = []
        for row, source in zip(pending.pixels, sources, strict=False):
            job = _Job(Photo(source, source.error), row)
            pending.jobs.append(job)
            if source.picture is not None:
                # At once: the caller's generator may close or overwrite it on its next step.
                with quietly:
                    self._settle(pending, job, partial(square, source.picture, self._side, self._resample))
            elif source.error is None:
                files.append(job)
        if not pending.jobs:
            return None
        pending.unfinished = len(files)
        if not files:
            pending.done.set()
        for job in files:
            self._workers.submit(partial(self._work, pending, job))
        if self._decoder is None:
            return partial(self._on_host, pending)
        result = self._decoder.schedule(partial(self._on_device, pending, self._decoder))
        return lambda: Batch([job.photo for job in pending.jobs], result())

    def _work(self, pending: _Pending, job: _Job) -> None:
        self._settle(pending, job, partial(self._read, pending, job))
        self._finish(pending, job)

    def _read(self, pending: _Pending, job: _Job) -> Decoded | None:
        data = job.photo.read(self._described)
        if job.photo.source.isolated:
            return self._children.decode(data, *self._how)
        job.decoding = threading.current_thread(), data
        try:
            if self._decoder and self._decoder.decodes_jpegs and pending.device_bytes < _DEVICE_BYTES:
                job.jpeg = for_device(data, self._side)
            if job.jpeg is None:
                return decode(data, *self._how)
            pending.device_bytes += len(data)
            job.photo.size, job.photo.orientation = job.jpeg.size, job.jpeg.orientation
            if self._described:
                job.photo.capture = jpeg_capture(data)
            return None
        finally:
            job.decoding = None

    def _settle(self, pending: _Pending, job: _Job, produce: Callable[[], Decoded | None]) -> None:
        """Puts the pixels in the job's row, and all else, or the failure, in its photo."""
        try:
            if (decoded := produce()) and not job.finished:
                job.row[...], job.photo.size, job.photo.orientation, job.photo.capture = decoded
        except Exception as error:  # Damaged files make Pillow raise errors of almost every type.
            if isinstance(error, GpuHcpError) and not isinstance(error, InputError):
                pending.fault = error
            elif not job.finished:
                job.photo.fail(error)

    def _finish(self, pending: _Pending, job: _Job) -> None:
        with self._lock:
            pending.unfinished -= not job.finished
            job.finished = True
            if not pending.unfinished:
                pending.done.set()

    def _wait(self, pending: _Pending) -> None:
        while not pending.done.wait(_WAIT_SECONDS) and not self._closed:
            for job in pending.jobs:
                if (decoding := job.decoding) and not job.finished:
                    job.waits += 1
                    if job.waits >= _WAITS_UNTIL_STUCK:
                        self._workers.replace(decoding[0])
                        self._settle(pending, job, partial(self._children.decode, decoding[1], *self._how))
                        self._finish(pending, job)
        if self._closed:
            raise GpuHcpError("reading was stopped")
        if pending.fault:
            raise pending.fault

    def _on_host(self, pending: _Pending) -> Batch:
        self._wait(pending)
        good = [row for row, job in enumerate(pending.jobs) if job.photo.error is None]
        pixels = pending.pixels if len(good) == len(pending.pixels) else pending.pixels[good]
        return Batch([job.photo for job in pending.jobs], pixels)

    def _on_device(self, pending: _Pending, decoder: "DeviceDecoder") -> Any:
        if not decoder.decodes_jpegs:
            return decoder.wrap(self._on_host(pending).pixels)
        self._wait(pending)
        jpegs = {row: job.jpeg for row, job in enumerate(pending.jobs) if job.jpeg}
        pixels, refused = decoder.decode(jpegs, len(pending.jobs), self._side)
        for row in refused:
            job = pending.jobs[row]
            job.jpeg, job.finished = None, False
            self._settle(pending, job, partial(decode, jpegs[row].data, *self._how))
        good = [row for row, job in enumerate(pending.jobs) if job.photo.error is None]
        on_host = [row for row in good if pending.jobs[row].jpeg is None]
        return decoder.complete(pixels, on_host, pending.pixels[on_host], good)
