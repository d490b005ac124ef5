"""Resizes images of any sizes to upright squares, in one kernel launch. Pillow is the reference implementation.

It follows the steps of the CPU path. Blocks of pixels are averaged into the cells of a smaller grid, as libjpeg's
reduced decoding and then Pillow's ``reduce`` do. The cells are filtered horizontally, rounded, filtered vertically, and
rotated or flipped according to the EXIF orientation.
"""

import numpy as np

BILINEAR, BICUBIC = FILTERS = 2, 3
"""The supported resampling filters, by Pillow's numbers for them."""
REDUCING_GAP = 3.0
"""As in Pillow, ``reduce`` leaves the filter at least this many cells for each output pixel along an axis."""


def blocks(sizes: np.ndarray, side: int) -> np.ndarray:
    """Return the width and height of the blocks to average, int64 [n, 2], for images of ``sizes`` [n, 2]."""
    max_reduction = np.clip(sizes.min(1, keepdims=True) // side, 1, 8)
    decoder_reduction = 1 << np.log2(max_reduction).astype(np.int64)
    return decoder_reduction * np.maximum(1, (sizes / decoder_reduction / side / REDUCING_GAP).astype(np.int64))
