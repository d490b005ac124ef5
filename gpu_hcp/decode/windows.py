"""Shows a very long picture to a backbone as four windows in a 2x2 grid, as squashing it whole would leave stripes.

The windows span the picture's breadth, are centred on its four quarters, and are at most as long as they are broad.
Those of a tall picture go down the left half of the square and then down the right; those of a wide one go along the
top half and then along the bottom.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from PIL import Image

Size = tuple[int, int]
Span = tuple[float, float]
Corners = tuple[float, float, float, float]
"""The left, top, right and bottom of a box, as fractions of a picture's width and height."""

LONG_RATIO = 3
"""A picture is long if one side is at least this many times the other."""
_COUNT = 4
_LONGEST_DECODED = 1 << 15


@dataclass(frozen=True)
class Windows:
    """The windows of one long picture."""

    is_tall: bool
    length: float
    """The fraction of the picture's length that each covers."""

    @classmethod
    def of(cls, size: Size) -> "Windows | None":
        """Return the windows of a picture of this width and height, or None unless it is long."""
        if not 0 < LONG_RATIO * min(size) <= max(size):
            return None
        return cls(size[1] > size[0], min(1 / _COUNT, min(size) / max(size)))

    @property
    def spans(self) -> list[Span]:
        """Each window's start and end, as fractions of the picture's length."""
        centres = ((number + 0.5) / _COUNT for number in range(_COUNT))
        return [(centre - self.length / 2, centre + self.length / 2) for centre in centres]

    def decoded_size(self, side: int) -> Size:
        """Return the width and height that the whole picture needs for its windows to fill a square of ``side``."""
        breadth = ceil(side / 2)
        length = min(ceil(breadth / self.length), _LONGEST_DECODED)
        return (breadth, length) if self.is_tall else (length, breadth)

    def arranged(self, picture: Image.Image, side: int, resample: int) -> Image.Image:
        """Return the square of windows, given the whole picture at any size and aspect ratio."""
        square = Image.new(picture.mode, (side, side))
        halves = list(pairwise((0, side // 2, side)))
        for number, span in enumerate(self.spans):
            left, top, right, bottom = self._corners(halves[number // 2], halves[number % 2])
            box = np.multiply(self._corners((0, 1), span), picture.size * 2)
            square.paste(picture.resize((right - left, bottom - top), resample, tuple(box)), (left, top))
        return square

    def unfolded(self, grids: np.ndarray) -> np.ndarray:
        """Rearrange grids over the square, [k, side, side, ...], so that the windows follow each other in order.

        If the side is odd, the middle row and column go to the windows on both sides of them.
        """
        half, across, along = ceil(grids.shape[1] / 2), *((2, 1) if self.is_tall else (1, 2))
        halves = range(half), range(-half, 0)
        parts = [grids.take(strip, across).take(part, along) for strip in halves for part in halves]
        return np.concatenate(parts, along)

    def in_picture(self, box: Corners) -> Corners:
        """Map a box in the ``unfolded`` windows to the picture."""
        across, (start, end) = self._spans_of(box)
        first, last = int(start * _COUNT), ceil(end * _COUNT) - 1
        along = (
            self.spans[first][0] + (start * _COUNT - first) * self.length,
            self.spans[last][0] + (end * _COUNT - last) * self.length,
        )
        return self._corners(across, along)

    def in_square(self, box: Corners) -> Corners | None:
        """Map the largest part of a box that one window shows to the square. Return None if no window shows any."""
        across, along = self._spans_of(box)
        parts = [np.clip((np.array(along) - start) / self.length, 0, 1) for start, _ in self.spans]
        number = int(np.ptp(parts, axis=1).argmax())
        if not np.ptp(parts[number]):
            return None
        return self._corners((number // 2 + np.array(across)) / 2, (number % 2 + parts[number]) / 2)

    def _corners(self, across: Any, along: Any) -> tuple:
        (left, right), (top, bottom) = (across, along) if self.is_tall else (along, across)
        return left, top, right, bottom

    def _spans_of(self, box: Corners) -> tuple[Span, Span]:
        """Return a box's start and end across the picture, and along it."""
        horizontal, vertical = box[::2], box[1::2]
        return (horizontal, vertical) if self.is_tall else (vertical, horizontal)
