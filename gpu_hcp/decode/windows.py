"""Cuts a very long picture into windows of an ordinary shape, as squashing it into one square would leave stripes."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from PIL import Image

Size = tuple[int, int]

LONG_RATIO = 3
"""A picture is long if one side is at least this many times the other."""
MAX_WINDOWS = 16
_MIN_BREADTH = 32
"""In pixels. A thinner picture, such as a rule or a spacer, has nothing to see in its parts."""
_WINDOW_RATIO, _MAX_WINDOW_RATIO = 1.5, 2
_LONGEST_DECODED = 1 << 15


@dataclass(frozen=True)
class Windows:
    """The windows of one long picture. They span its breadth, and cover it unless it is too long for that."""

    count: int
    is_tall: bool
    length: float
    """The fraction of the picture's length that each covers."""

    @classmethod
    def of(cls, size: Size) -> "Windows | None":
        """Return the windows of a picture of this width and height, or None unless it is long."""
        breadth, length = sorted(size)
        if breadth < _MIN_BREADTH or length < LONG_RATIO * breadth:
            return None
        count = min(MAX_WINDOWS, round(length / breadth / _WINDOW_RATIO))
        return cls(count, size[1] > size[0], min(1 / count, _MAX_WINDOW_RATIO * breadth / length))

    def decoded_size(self, side: int) -> Size:
        """Return the width and height that the whole picture needs for each window to fill a square of ``side``."""
        length = min(ceil(round(side / self.length, 6)), _LONGEST_DECODED)
        return (side, length) if self.is_tall else (length, side)

    def cut_from(self, picture: Image.Image, side: int, resample: int) -> np.ndarray:
        """Return uint8 [count, side, side, 3], given the whole picture in RGB, at any size and aspect ratio."""
        squares = []
        for centre in (np.arange(self.count) + 0.5) / self.count:
            start, end = max(0, centre - self.length / 2), min(1, centre + self.length / 2)
            box = np.multiply((0, start, 1, end) if self.is_tall else (start, 0, end, 1), picture.size * 2)
            squares.append(np.asarray(picture.resize((side, side), resample, tuple(box))))
        return np.stack(squares)
