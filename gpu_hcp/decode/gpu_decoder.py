"""Moves batches to a GPU. It copies the photos that the CPU decoded, and decodes and resizes the rest there."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core import cuda_streams
from gpu_hcp.core.arrays import rows_where
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.core.memory import is_out_of_memory

_COPIED_GAP = 1 << 17
"""Files that are at most this many bytes apart go in one copy, which is quicker than starting another."""
_PINNED_FILE_BYTES = 1 << 18
"""The mean size of files from which they are pinned. Smaller ones are copied faster than a model can tag them."""


class Sent(NamedTuple):
    """A batch on the GPU, and the time that sending it took."""

    pixels: Tensor | None
    """uint8 [n, side, side, 3], with rows for failed photos too. None if the GPU had no memory for it."""
    refused: list[int]
    """The positions of the photos that were left to the GPU, and that it did not decode."""
    seconds: float


class Jpegs(NamedTuple):
    """The files of a batch that are left to the GPU."""

    positions: np.ndarray
    """int [k]: their places in the batch, in order."""
    spans: np.ndarray
    """int [k, 2]: where each one's scan starts in the shared files, and where it ends."""
    headers: np.ndarray
    orientations: np.ndarray


def reductions_for(sizes: np.ndarray, side: int) -> np.ndarray:
    """Return the factors by which Pillow's ``draft`` has pictures of ``sizes`` [n, 2] reduced while decoding."""
    return 1 << np.log2(np.clip(sizes.min(1) // side, 1, 8)).astype(np.int64)


class GpuDecoder:
    """Copies and decodes a batch on its own thread and stream, while the previous batch is being scored.

    ``pixels`` and ``files`` are the workers' shared memory. Pinning takes time and makes all of its pages resident, so
    each is pinned only once a long run turns out to use it.
    """

    def __init__(self, device: str, pixels: np.ndarray, files: memoryview, resample: int) -> None:
        self._device, self._resample, self._stream = device, resample, cuda_streams.high_priority_stream(device)
        self._pixels, self._files = torch.from_numpy(pixels), torch.from_numpy(np.asarray(files))
        self._thread, self._pinned = ThreadPoolExecutor(1, thread_name_prefix="gpu-hcp-decode"), set[int]()
        self._exit = ExitStack()
        self._being_copied: deque[tuple[Tensor, torch.cuda.Event]] = deque()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        while self._being_copied:
            self._being_copied.pop()[1].synchronize()
        self._exit.close()

    def start(self, rows: slice, jpegs: Jpegs, pin: bool) -> "Future[Sent]":
        """Start sending the batch in these ``rows`` of the shared memory, which must not change meanwhile.

        ``pin`` says that the run is long enough for pinning to pay.
        """
        return self._thread.submit(self._send, self._pixels[rows], jpegs, pin)

    def take_pixels(self, sent: Sent, host: np.ndarray, good: np.ndarray) -> Tensor | np.ndarray:
        """Return the ``good`` rows for use on the caller's stream. Refused photos are taken from ``host``."""
        if (pixels := sent.pixels) is None:
            return host[good]
        for position in sent.refused:
            pixels[position].copy_(torch.from_numpy(host[position]))
        try:
            taken = pixels.clone() if good.all() else rows_where(pixels, good)
        except torch.OutOfMemoryError:
            return pixels.cpu().numpy()[good]
        # The decoder's stream may reuse this memory once it is freed, so it is kept until the caller's has copied it.
        # Tensor.record_stream would do that too, but after a failed graph capture it never frees the memory.
        self._being_copied.append((pixels, cuda_streams.event_on(torch.cuda.current_stream(self._device))))
        while self._being_copied and self._being_copied[0][1].query():
            self._being_copied.popleft()
        return taken

    def _send(self, host: Tensor, jpegs: Jpegs, pin: bool) -> Sent:
        pixels, refused = None, None
        with cuda_streams.no_capture, cuda_streams.working_on(self._stream):
            has_pixels = len(jpegs.positions) < len(host)
            if pin and has_pixels:
                self._pin(self._pixels)
            if pin and np.diff(jpegs.spans).sum() > _PINNED_FILE_BYTES * len(host):
                self._pin(self._files)
            started = time.perf_counter()
            try:
                pixels = torch.empty(host.shape, dtype=torch.uint8, device=self._device)
                if has_pixels:
                    pixels.copy_(host, non_blocking=True)
                if len(jpegs.positions):
                    refused = cuda_streams.fetched(self._decode_into(pixels, jpegs))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
        positions = jpegs.positions if refused is None else jpegs.positions[refused.numpy() != 0]
        return Sent(pixels, positions.tolist(), time.perf_counter() - started)

    def _pin(self, memory: Tensor) -> None:
        if memory.data_ptr() not in self._pinned:
            self._exit.enter_context(cuda_streams.pinned(memory, self._device))
            self._pinned.add(memory.data_ptr())

    def _decode_into(self, pixels: Tensor, jpegs: Jpegs) -> Tensor:
        """Decode the files, and resize them into their rows of ``pixels``. Return which of them were refused."""
        reductions = reductions_for(jpegs.headers["size"], pixels.shape[1])
        decode = load_kernel("jpeg", "decode", self._device)
        pictures, refused = decode(*self._upload(jpegs.spans), jpegs.headers, reductions)
        squares = load_kernel("resize", "squares", self._device)
        squares(pictures, jpegs.orientations, jpegs.positions, pixels, self._resample)
        return refused

    def _upload(self, spans: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Copy these spans of the shared files to the GPU. Return the copy, and where the spans are in it."""
        gaps = spans[:, 0] - np.append(0, spans[:-1, 1])
        skipped = np.where(gaps > _COPIED_GAP, gaps, 0)
        skipped[0] = gaps[0]
        moved = spans - skipped.cumsum()[:, None]
        data = torch.empty(moved[-1, 1], dtype=torch.uint8, device=self._device)
        firsts = np.union1d(0, np.flatnonzero(skipped)).tolist()
        for first, end in zip(firsts, [*firsts[1:], len(spans)], strict=True):
            source = self._files[spans[first, 0] : spans[end - 1, 1]]
            data[moved[first, 0] : moved[end - 1, 1]].copy_(source, non_blocking=True)
        return data, moved
