"""Decodes batches of JPEGs with nvJPEG, and brings them to upright squares without leaving the GPU.

Unverified: it has not run on a GPU. The same code is tested with torchvision's CPU decoder.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL.Image import Resampling
from torch.nn import functional

from gpu_hcp.io.images.decoder import DeviceJpeg
from gpu_hcp.io.images.pixels import BILINEAR
from gpu_hcp.io.images.quiet import quietly

# The kinds of device that decode JPEGs here. On the CPU, Pillow's reduced decoding is faster.
DECODING_DEVICES = ("cuda",)
# Decoded at once. A pixel takes 18 bytes while it is resized: 3 decoded, 3 stacked and 12 as floats.
_CHUNK_PIXELS = 100_000_000
# For each EXIF orientation: whether rows and columns change places, and which of the two then flip.
_ROWS, _COLUMNS = 1, 2
_UPRIGHT = {
    2: (False, [_COLUMNS]),
    3: (False, [_ROWS, _COLUMNS]),
    4: (False, [_ROWS]),
    5: (True, []),
    6: (True, [_COLUMNS]),
    7: (True, [_ROWS, _COLUMNS]),
    8: (True, [_ROWS]),
}


def decode_jpegs(files: list[bytes], device: torch.device) -> list[torch.Tensor]:
    """uint8 [3, height, width] each, as stored. One bad file makes it raise RuntimeError for all."""
    from torchvision.io import ImageReadMode, decode_jpeg

    if device.type == "cuda":
        # nvJPEG writes on a stream of its own, into memory that the current stream has freed but whose
        # queued kernels may still read it (pytorch/vision#9606).
        torch.cuda.current_stream(device).synchronize()
    # torch warns that bytes are read-only, and torchvision that its decoders are moving to TorchCodec.
    with quietly:
        encoded = [torch.frombuffer(file, dtype=torch.uint8) for file in files]
        return decode_jpeg(encoded, ImageReadMode.RGB, device, apply_exif_orientation=False)


def torch_filter(resample: int) -> str:
    """The nearest to Pillow's, of the two that torch can antialias."""
    return "bicubic" if resample in (Resampling.BICUBIC, Resampling.LANCZOS) else "bilinear"


def squares(
    pictures: torch.Tensor, side: int, reduction: int, orientation: int, resample: int = BILINEAR
) -> torch.Tensor:
    """uint8 [n, 3, height, width] to upright uint8 [n, side, side, 3], by the steps of the CPU's path."""
    height, width = pictures.shape[2:]
    if (height, width) != (side, side):
        values = pictures.float()
        if reduction > 1:
            values = functional.avg_pool2d(values, reduction, ceil_mode=True)
        # Scales, not a size, since the photo may fill only a part of the last row and column.
        scales = [side * reduction / length * (1 + 1e-9) for length in (height, width)]
        values = functional.interpolate(values, scale_factor=scales, mode=torch_filter(resample), antialias=True)
        pictures = values[:, :, :side, :side].round().clamp(0, 255).to(torch.uint8)
    pixels = pictures.permute(0, 2, 3, 1)
    swapped, flipped = _UPRIGHT.get(orientation, (False, []))
    pixels = pixels.transpose(_ROWS, _COLUMNS) if swapped else pixels
    return pixels.flip(flipped) if flipped else pixels


class DeviceDecoder:
    """Works on a thread and a CUDA stream of its own, so the next batch is decoded while one is scored."""

    def __init__(self, device: str, resample: int = BILINEAR) -> None:
        self._device, self._resample = torch.device(device), resample
        self.decodes_jpegs = self._device.type in DECODING_DEVICES
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="gpu-hcp-decode")

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def schedule(self, make: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        """Starts ``make``. Returns what waits for its tensor and hands it to the caller's stream."""
        if not self.decodes_jpegs:
            return make

        def run() -> torch.Tensor:
            if self._stream is None:
                return make()
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                pixels = make()
            self._stream.synchronize()
            return pixels

        future = self._thread.submit(run)

        def result() -> torch.Tensor:
            pixels = future.result()
            if self._stream is not None:
                # Or its memory would go to a later batch while the caller's queued kernels read it.
                pixels.record_stream(torch.cuda.current_stream(self._device))
            return pixels

        return result

    def wrap(self, pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(pixels).to(self._device)

    def decode(self, jpegs: dict[int, DeviceJpeg], count: int, side: int) -> tuple[torch.Tensor, list[int]]:
        """uint8 [count, side, side, 3] with the rows that key ``jpegs`` filled, and those it could not fill."""
        pixels = torch.empty((count, side, side, 3), dtype=torch.uint8, device=self._device)
        chunks, refused = list(_chunks(jpegs)), []
        while chunks:
            rows = chunks.pop()
            try:
                self._fill(pixels, {row: jpegs[row] for row in rows})
            except RuntimeError:  # A bad file, or no memory: halving deals with both.
                if len(rows) == 1:
                    refused += rows
                else:
                    chunks += [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
        return pixels, refused

    def complete(self, pixels: torch.Tensor, rows: list[int], host: np.ndarray, good: list[int]) -> torch.Tensor:
        """Puts ``host``, which the CPU decoded, into ``rows``, and keeps the rows ``good``."""
        if rows:
            pixels[rows] = self.wrap(host)
        return pixels if len(good) == len(pixels) else pixels[good]

    def _fill(self, pixels: torch.Tensor, jpegs: dict[int, DeviceJpeg]) -> None:
        pictures = dict(zip(jpegs, decode_jpegs([j.data for j in jpegs.values()], self._device), strict=True))
        alike = defaultdict(list)
        for row, jpeg in jpegs.items():
            alike[pictures[row].shape, jpeg.reduction, jpeg.orientation].append(row)
        made = [
            squares(
                torch.stack([pictures.pop(row) for row in rows]),
                pixels.shape[1],
                reduction,
                orientation,
                self._resample,
            )
            for (_, reduction, orientation), rows in alike.items()
        ]
        pixels[[row for rows in alike.values() for row in rows]] = torch.cat(made)


def _chunks(jpegs: dict[int, DeviceJpeg]) -> Iterator[list[int]]:
    """Rows whose pixels fit in memory together, equal sizes side by side."""
    rows: list[int] = []
    total = 0
    for row in sorted(jpegs, key=lambda row: jpegs[row].size):
        width, height = jpegs[row].size
        if rows and total + width * height > _CHUNK_PIXELS:
            yield rows
            rows, total = [], 0
        rows.append(row)
        total += width * height
    if rows:
        yield rows
