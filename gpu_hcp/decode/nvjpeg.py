"""Moves batches to a GPU. It copies the photos that the CPU decoded, and decodes and resizes the rest with nvJPEG.

Unverified: it has not run on a GPU.
"""

import time
from collections import deque
from collections.abc import Iterator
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
from gpu_hcp.decode.quiet import quietly

CHUNK_PIXELS = 400_000_000
"""About how many pixels are decoded at once, at three bytes each."""


class Sent(NamedTuple):
    """A batch on the GPU, with the time that sending it took and the number of pixels that nvJPEG decoded."""

    pixels: Tensor | None
    """uint8 [n, side, side, 3], with rows for failed photos too. None if the GPU had no memory for it."""
    refused: list[int]
    """The positions of the photos that were left to the GPU, and that it could not decode."""
    seconds: float
    decoded_pixels: int


def decode_jpegs(files: list[Tensor], device: str) -> list[Tensor]:
    """Return uint8 [3, height, width] for each file from ``prepare_for_gpu``. One bad file raises RuntimeError."""
    from torchvision import io

    if not hasattr(io, "decode_jpeg"):
        from torchcodec.decoders import decode_jpeg

        return decode_jpeg(files, mode="RGB", device=device)
    with quietly:  # torchvision warns that its decoders are moving to TorchCodec.
        return io.decode_jpeg(files, io.ImageReadMode.RGB, torch.device(device))


class GpuDecoder:
    """Copies and decodes a batch on its own thread and stream, while the previous batch is being scored.

    ``pixels`` and ``files`` are the workers' shared memory. The files need no pinning, as nvJPEG reads any host memory.
    """

    def __init__(self, device: str, pixels: np.ndarray, files: memoryview, resample: int) -> None:
        self._device, self._resample, self._stream = device, resample, cuda_streams.high_priority_stream(device)
        self._pixels, self._files = torch.from_numpy(pixels), torch.from_numpy(np.asarray(files))
        self._thread, self._pinned = ThreadPoolExecutor(1, thread_name_prefix="gpu-hcp-nvjpeg"), False
        self._exit = ExitStack()
        self._being_copied: deque[tuple[Tensor, torch.cuda.Event]] = deque()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        while self._being_copied:
            self._being_copied.pop()[1].synchronize()
        self._exit.close()

    def start(self, first: int, facts: np.ndarray, good: np.ndarray, pin: bool) -> "Future[Sent]":
        """Start sending the batch whose rows of shared memory begin at ``first``. They must not change meanwhile.

        ``facts`` has each photo's ``dimensions``, ``orientation`` and ``file_span``, which is (0, 0) if the CPU decoded
        it. ``good`` marks the photos that have not failed, and ``pin`` pins the shared pixels.
        """
        return self._thread.submit(self._send, first, facts, good, pin)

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

    def _send(self, first: int, facts: np.ndarray, good: np.ndarray, pin: bool) -> Sent:
        waiting, pixels = np.flatnonzero(good & (facts["file_span"][:, 1] > 0)), None
        sizes, refused = facts["dimensions"].prod(1, dtype=np.int64), []
        with cuda_streams.no_capture, cuda_streams.working_on(self._stream):
            if pin and not self._pinned:
                self._exit.enter_context(cuda_streams.pinned(self._pixels, self._device))
                self._pinned = True
            started, host = time.perf_counter(), self._pixels[first : first + len(facts)]
            try:
                pixels = torch.empty(host.shape, dtype=torch.uint8, device=self._device)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                return Sent(None, waiting.tolist(), 0.0, 0)
            if len(waiting) < len(facts):
                pixels.copy_(host, non_blocking=True)
            chunks = list(_chunks(waiting, sizes[waiting]))
            while chunks:
                try:
                    self._decode_into(pixels, positions := chunks.pop(), facts[positions])
                except RuntimeError:  # A bad file, or no memory: halving deals with both.
                    if len(positions) == 1:
                        refused += positions.tolist()
                    else:
                        chunks += np.array_split(positions, 2)
        return Sent(pixels, refused, time.perf_counter() - started, int(sizes[waiting].sum() - sizes[refused].sum()))

    def _decode_into(self, pixels: Tensor, positions: np.ndarray, facts: np.ndarray) -> None:
        """Decode these photos, and resize them into their rows of ``pixels`` with one kernel."""
        cuts, spans = np.unique_inverse(facts["file_span"])
        parts = self._files.tensor_split(cuts.tolist())
        # nvJPEG writes on a stream of its own, into memory that this stream has freed but whose queued kernels may
        # still read it (pytorch/vision#9606).
        cuda_streams.wait_for(self._stream)
        pictures = decode_jpegs(list(map(parts.__getitem__, spans[:, 1].tolist())), self._device)
        is_transposed = facts["orientation"][:, None] >= 5
        stored = np.where(is_transposed, facts["dimensions"][:, ::-1], facts["dimensions"])
        squares = load_kernel("resize", "squares", self._device)
        squares(pictures, stored, facts["orientation"], positions, pixels, self._resample)


def _chunks(positions: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Split the photos into groups whose decoded pixels fit in memory together."""
    if len(positions):
        yield from np.split(positions, np.flatnonzero(np.diff(sizes.cumsum() // CHUNK_PIXELS)) + 1)
