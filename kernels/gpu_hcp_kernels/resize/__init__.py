"""Squashes pictures of any shapes to upright squares, in one launch. Its CPU twin is Pillow.

It takes the CPU's steps. Blocks of pixels are averaged into cells, as libjpeg's reduced decoding and then Pillow's
``reduce`` do. The cells are filtered across, rounded, filtered down, and turned.
"""

import numpy as np

BILINEAR, BICUBIC = FILTERS = 2, 3
"""Pillow's numbers."""
REDUCING_GAP = 3.0
"""Averaging leaves the filter at least this many cells for each pixel of the square."""


def blocks(sizes: np.ndarray, side: int) -> np.ndarray:
    """The width and height of a block, int64 [n, 2], for pictures of ``sizes`` [n, 2]."""
    spare = np.clip(sizes.min(1, keepdims=True) // side, 1, 8)
    by_decoder = 1 << np.log2(spare).astype(np.int64)
    return by_decoder * np.maximum(1, (sizes / by_decoder / side / REDUCING_GAP).astype(np.int64))
