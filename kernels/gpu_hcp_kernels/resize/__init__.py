"""Resizes pictures of any sizes to upright squares, in one kernel launch, to the same pixels as Pillow.

It follows Pillow's steps. For a large reduction, blocks of pixels are first averaged into the cells of a smaller grid.
The cells are filtered along one axis, rounded, filtered along the other, and turned by the EXIF orientation.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

BILINEAR, BICUBIC = FILTERS = 2, 3
"""The supported resampling filters, by Pillow's numbers for them."""
REDUCING_GAP = 3.0
"""As in Pillow, averaging leaves the filter at least this many cells for each output pixel along an axis."""


class Pictures(NamedTuple):
    """Pictures of different sizes, in one buffer on a GPU."""

    pixels: "Tensor"
    """int32: row after row, with red in a pixel's low byte, and then green and blue."""
    starts: np.ndarray
    """int [n]: the index of each picture's first pixel."""
    extents: np.ndarray
    """float [n, 2]: the widths and heights. After a reduced decoding, the last pixel may count only in part."""
