"""JPEG decoding on a GPU."""

import numpy as np
import torch
from torch import Tensor

from gpu_hcp_kernels.jpeg import HEADER, HUFFMAN_BYTES
from gpu_hcp_kernels.jpeg.layout import LAYOUT, lay_out
from gpu_hcp_kernels.raw import Program
from gpu_hcp_kernels.resize import Pictures

_THREADS, _STRIPS, _READING_BYTES = 256, 16, 32
_SYNCHRONISATIONS = 4
"""Each launch carries a certain start at least one chunk further. A file whose guesses stay wrong longer is refused."""
_OVERRUN_WORDS = 80
"""A damaged block can be read this far beyond its scan's end."""
_IDCT_WEIGHTS = [
    [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
    [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
    [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
    [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    [16384, 20995, 15137, 7373, 0, -4926, -6270, -4176],
    [16384, 8697, -15137, -17799, 0, 11893, 6270, -1730],
    [32768, 29692, 0, -10426, 0, 6967, 0, -5906],
]
"""Each frequency's weight in the first four of 8 samples, the first two of 4, and the first of 2.

They are 8192 * sqrt(2) * cos((2x + 1) * frequency * pi / 16), summed over the places x that a sample covers, and off by
a unit or two where libjpeg's factorisation rounds them so.
"""


def _zigzag() -> np.ndarray:
    """Return each coefficient's place in a block's zigzag order, int [8, 8]."""
    y, x = np.indices((8, 8)).reshape(2, -1)
    return np.lexsort((np.where((x + y) % 2, y, x), x + y)).argsort().reshape(8, 8)


PROGRAM = Program(
    __file__,
    ("layout.cuh", "unstuff.cuh", "huffman.cuh", "idct.cuh", "scan.cuh", "colours.cuh"),
    THREADS=_THREADS,
    TILE_THREADS=1024,
    STRIPS=_STRIPS,
    LEAD_BITS=2048,  # How far before its segment a thread starts, to fall into step.
    MIN_SEGMENT_BITS=512,
    HEADER_BYTES=HEADER.itemsize,
    LAYOUT_BYTES=LAYOUT.itemsize,
    READING_BYTES=_READING_BYTES,
    HUFFMAN_BYTES=HUFFMAN_BYTES,
    IDCT_WEIGHTS=_IDCT_WEIGHTS,
    ZIGZAG=_zigzag(),
)


def decode(data: Tensor, spans: np.ndarray, headers: np.ndarray, reductions: np.ndarray) -> tuple[Pictures, Tensor]:
    layout, sizes = lay_out(spans, headers, reductions)
    count, files = len(headers), np.arange(len(headers), dtype=np.int32).repeat(layout["chunks"])
    *records, files_there = (
        torch.from_numpy(part).to(data.device, non_blocking=True)
        for part in (headers.view(np.uint8), layout.view(np.uint8), files)
    )
    words, refused = (data.new_zeros(size, dtype=torch.int32) for size in (sizes.words + _OVERRUN_WORDS, count))
    ends, pixels = (data.new_empty(size, dtype=torch.int32) for size in (sizes.ends, sizes.pixels))
    PROGRAM.launch("unstuff", (count, 1), data, records[1], words, ends, refused)

    chunks, scans = (len(files), 1), (*records, files_there, words, ends, refused)
    of_segments = data.new_empty(len(files), _THREADS, _READING_BYTES)
    of_chunks = data.new_empty(_SYNCHRONISATIONS, len(files), _READING_BYTES)
    for launch in range(_SYNCHRONISATIONS):
        PROGRAM.launch(
            "synchronise", chunks, *scans, of_segments, of_chunks[launch - 1], of_chunks[launch], launch == 0
        )
    PROGRAM.launch(
        "decode_blocks", chunks, *scans, of_segments, of_chunks[-1], samples := data.new_empty(sizes.samples)
    )
    PROGRAM.launch("to_rgb", (count, _STRIPS), *records, samples, pixels)
    return Pictures(pixels, layout["pixels_start"], headers["size"] / reductions[:, None]), refused
