"""Works out the sizes of each picture's planes, and where they lie in the batch's buffers."""

from typing import NamedTuple

import numpy as np

from gpu_hcp_kernels.jpeg import COMPONENTS

CHUNK_BYTES = 1 << 17
"""The most bytes of a scan that one thread block decodes. A large file has many, so that it holds up no batch."""
PLANE = np.dtype(
    [
        ("start", "<i8"),
        ("size", "<i4", 2),  # Width and height in samples, without the padding to whole MCUs.
        ("zoom", "<i4", 2),  # How many pixels a sample covers, across and down.
        ("pitch", "<i4"),  # The samples in a row, with the padding.
        ("block_side", "<i4"),  # The samples along a block's side after the inverse DCT: 8, 4, 2 or 1.
        ("first_block", "<i4"),  # How many blocks of an MCU come before this component's.
        ("is_interpolated", "<i4"),  # Whether upsampling interpolates samples. Otherwise it repeats them.
    ]
)
LAYOUT = np.dtype(
    [
        ("scan_start", "<i8"),
        ("words_start", "<i8"),
        ("ends_start", "<i8"),
        ("pixels_start", "<i8"),
        ("size", "<i4", 2),  # Width and height in pixels, after the reduction.
        ("scan_bytes", "<i4"),
        ("units_across", "<i4"),
        ("unit_blocks", "<i4"),
        ("blocks", "<i4"),
        ("interval_blocks", "<i4"),
        ("intervals", "<i4"),
        ("first_chunk", "<i4"),
        ("chunks", "<i4"),
        ("planes", PLANE, COMPONENTS),
    ]
)
"""``layout.cuh`` declares the same fields for the kernels."""


class BufferSizes(NamedTuple):
    """How many items each of a batch's buffers needs."""

    words: int
    """The scans' bits, 32 to a word."""
    ends: int
    """The bit at which each restart interval ends."""
    samples: int
    pixels: int


def lay_out(spans: np.ndarray, headers: np.ndarray, reductions: np.ndarray) -> tuple[np.ndarray, BufferSizes]:
    """Return an array [n] of ``LAYOUT``, and the sizes of the buffers. The arguments are those of ``decode``."""
    layout, sampling = np.zeros(len(headers), LAYOUT), headers["sampling"].astype(np.int64)
    units = _divided_up(headers["size"], 8 * sampling.max(1))
    unit_count, blocks = units.prod(1), sampling.prod(2)
    interval = np.where(headers["restart_interval"], headers["restart_interval"], unit_count)
    layout["scan_start"], layout["scan_bytes"] = spans[:, 0], spans[:, 1] - spans[:, 0]
    layout["size"] = _divided_up(headers["size"], reductions[:, None])
    layout["units_across"], layout["unit_blocks"] = units[:, 0], blocks.sum(1)
    layout["blocks"], layout["interval_blocks"] = unit_count * blocks.sum(1), interval * blocks.sum(1)
    layout["intervals"] = _divided_up(unit_count, interval)

    planes = layout["planes"]
    _choose_resolutions(planes, headers["size"], sampling, reductions)
    padded = units[:, None] * sampling * planes["block_side"][..., None]
    planes["pitch"], planes["first_block"] = padded[..., 0], blocks.cumsum(1) - blocks
    planes["start"], samples = _starts(8 * _divided_up(padded.prod(2), 8))  # A block's row is stored at once.
    layout["words_start"], words = _starts(_divided_up(layout["scan_bytes"], 4))
    layout["chunks"] = _divided_up(layout["scan_bytes"], CHUNK_BYTES)
    layout["first_chunk"], _ = _starts(layout["chunks"])
    layout["ends_start"], ends = _starts(layout["intervals"])
    layout["pixels_start"], pixels = _starts(layout["size"].prod(1))
    return layout, BufferSizes(words, ends, samples, pixels)


def _choose_resolutions(planes: np.ndarray, sizes: np.ndarray, sampling: np.ndarray, reductions: np.ndarray) -> None:
    """Fill in each plane's resolution and upsampling, by libjpeg's rules.

    A subsampled component is reduced less than the others where that saves upsampling it along both axes.
    """
    zoom = sampling.max(1, keepdims=True) // np.maximum(sampling, 1)
    kept = np.gcd(np.gcd(zoom[..., 0], zoom[..., 1]), reductions[:, None])
    zoom //= kept[..., None]
    planes["block_side"], planes["zoom"] = 8 // reductions[:, None] * kept, zoom
    planes["size"] = _divided_up(sizes[:, None], zoom * reductions[:, None, None])
    is_wide_enough = (zoom[..., 0] == 1) | (planes["size"][..., 0] > 2)
    planes["is_interpolated"] = (zoom.max(2) == 2) & (reductions[:, None] < 8) & is_wide_enough


def _starts(lengths: np.ndarray) -> tuple[np.ndarray, int]:
    """Return where parts of these lengths start if they follow each other, and their total length."""
    ends = lengths.cumsum(dtype=np.int64).reshape(lengths.shape)
    return ends - lengths, int(ends.max())


def _divided_up(values: np.ndarray, divisors: np.ndarray | int) -> np.ndarray:
    return -(-values // divisors)
