"""Brings batches to a GPU: copies what the cores decoded, decodes the rest with nvJPEG, and squares that in one kernel.

Unverified: it has not run on a GPU.
"""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpu_hcp.core import cuda_streams
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.core.memory import is_out_of_memory
from gpu_hcp.decode.quiet import quietly

CHUNK_PIXELS = 400_000_000
"""Decoded at once, at three bytes each."""


class Sent(NamedTuple):
    pixels: Tensor | None
    """With a row for each photo, failures too. None if the card had no memory for it."""
    refused: list[int]
    """The places of the photos that were left for the card, and that it could not decode."""
    seconds: float
    decoded_pixels: int


def decode_jpegs(files: list[Tensor], device: str) -> list[Tensor]:
    """uint8 [3, height, width] each, as stored. One bad file makes it raise RuntimeError for all."""
    from torchvision.io import ImageReadMode, decode_jpeg

    with quietly:  # torchvision warns that its decoders are moving to TorchCodec.
        return decode_jpeg(files, ImageReadMode.RGB, torch.device(device), apply_exif_orientation=False)


class GpuDecoder:
    """Works on a thread and a stream of its own, so a batch is copied and decoded while the last one is scored.

    ``pixels`` and ``files`` are the workers' memory. The files need no pinning, as nvJPEG takes them from any.
    """

    def __init__(self, device: str, pixels: np.ndarray, files: memoryview, resample: int) -> None:
        self._device, self._resample, self._stream = device, resample, cuda_streams.urgent_stream(device)
        self._pixels, self._files = torch.from_numpy(pixels), torch.from_numpy(np.asarray(files))
        self._thread, self._pinned = ThreadPoolExecutor(1, thread_name_prefix="gpu-hcp-card"), False
        self._exit = ExitStack()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._exit.close()

    def start(self, first: int, facts: np.ndarray, good: np.ndarray, pin: bool) -> "Future[Sent]":
        """The photos' rows start at ``first``. They must stay as they are until the result has come."""
        return self._thread.submit(self._send, first, facts, good, pin)

    def handed_over(self, sent: Sent, host: np.ndarray, good: np.ndarray) -> Tensor | np.ndarray:
        """The ``good`` rows, for the caller's stream. By now the cores have decoded the refused ones into ``host``."""
        if (pixels := sent.pixels) is None:
            return host[good]
        # Or its memory would go to a later batch while the caller's queued kernels read it.
        pixels.record_stream(torch.cuda.current_stream(self._device))
        for place in sent.refused:
            pixels[place].copy_(torch.from_numpy(host[place]))
        return (
            pixels if good.all() else pixels[torch.from_numpy(np.flatnonzero(good)).to(self._device, non_blocking=True)]
        )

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
                    self._fill(pixels, places := chunks.pop(), facts[places])
                except RuntimeError:  # A bad file, or no memory: halving deals with both.
                    if len(places) == 1:
                        refused += places.tolist()
                    else:
                        chunks += np.array_split(places, 2)
        return Sent(pixels, refused, time.perf_counter() - started, int(sizes[waiting].sum()))

    def _fill(self, pixels: Tensor, places: np.ndarray, facts: np.ndarray) -> None:
        cuts, spans = np.unique_inverse(facts["file_span"])
        parts = self._files.tensor_split(cuts.tolist())
        # nvJPEG writes on a stream of its own, into memory that this stream has freed but whose queued kernels may
        # still read it (pytorch/vision#9606).
        cuda_streams.wait_for(self._stream)
        pictures = decode_jpegs(list(map(parts.__getitem__, spans[:, 1].tolist())), self._device)
        turned = facts["orientation"][:, None] >= 5
        stored = np.where(turned, facts["dimensions"][:, ::-1], facts["dimensions"])
        squares = load_kernel("resize", "squares", self._device)
        squares(pictures, stored, facts["orientation"], places, pixels, self._resample)


def _chunks(places: np.ndarray, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Photos whose pixels fit in memory together."""
    if len(places):
        yield from np.split(places, np.flatnonzero(np.diff(sizes.cumsum() // CHUNK_PIXELS)) + 1)
