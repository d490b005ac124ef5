"""Aligns two pictures that may differ in size and crop, to a fraction of a pixel."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

_SIDES = (48, 128, 384, 1024)
"""The resolutions of the coarse-to-fine alignment, each as the square root of the number of pixels."""
_MAX_STEPS = 5
_SETTLED_PIXELS = 0.03
_SNAP_PIXELS = 0.12
_CLEARLY_BETTER = 1.3
_MIN_OVERLAP = 0.5
_MIN_CORRELATION = 0.8


class Box(NamedTuple):
    """A rectangle, in fractions of a picture's width and height. It may reach beyond the picture."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def extent(self) -> tuple[float, float]:
        return self.right - self.left, self.bottom - self.top

    def inverse(self) -> "Box":
        """Return where the picture lies, in fractions of this box."""
        width, height = self.extent
        return Box(-self.left / width, -self.top / height, (1 - self.left) / width, (1 - self.top) / height)

    def clipped(self) -> "Box":
        """Return the part that is inside the picture."""
        return Box(*(min(max(edge, 0.0), 1.0) for edge in self))

    def in_pixels(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        return self.left * size[0], self.top * size[1], self.right * size[0], self.bottom * size[1]


WHOLE = Box(0.0, 0.0, 1.0, 1.0)


def grey_of(picture: Image.Image) -> Image.Image:
    """Return the luma, with transparent parts on mid-grey so that both light and dark figures show."""
    if picture.mode != "RGBa":
        return picture.convert("L")
    *colours, alpha = picture.split()
    luma = np.asarray(Image.merge("RGB", colours).convert("L"), np.uint16) + (255 - np.asarray(alpha)) // 2
    return Image.fromarray(luma.clip(0, 255).astype(np.uint8))


def align(first: Image.Image, second: Image.Image, guess: Box) -> Box | None:
    """Return where ``second`` lies in ``first``, or None if they cannot be aligned.

    The search starts from ``guess`` or from no crop at all, whichever fits better.
    """
    greys = grey_of(first), grey_of(second)
    full_side = min(first.width * first.height, second.width * second.height) ** 0.5
    if min(*first.size, *second.size) < 16:
        return WHOLE if first.size == second.size else None
    boxes = [WHOLE, guess]
    for side in _SIDES:
        side = min(side, int(full_side))
        levels = [_reduced(grey, side) for grey in greys]
        box, correlation = max((_refined(levels, box, side) for box in boxes), key=lambda result: result[1])
        if correlation < _MIN_CORRELATION:
            return None
        # One line on an empty page fits many boxes, so a crop must be clearly better than none.
        is_fine = side >= min(_SIDES[2], int(full_side))
        if is_fine and 1 - _refined(levels, WHOLE, side, steps=1)[1] <= _CLEARLY_BETTER * (1 - correlation) + 1e-5:
            return WHOLE
        if side == int(full_side):
            break
        boxes = [box]
    return _snapped(box, first.size, second.size)


def overlap(first: Image.Image, second: Image.Image, box: Box, size: tuple[int, int]) -> list[Image.Image]:
    """Return the part that both pictures show, from each, resized to ``size``."""
    parts = (first, box.clipped()), (second, box.inverse().clipped())
    return [picture.resize(size, Image.Resampling.BICUBIC, part.in_pixels(picture.size)) for picture, part in parts]


def size_for(picture: Image.Image, side: float) -> tuple[int, int]:
    """Return a size with the picture's proportions and about ``side`` squared pixels, or fewer if it has fewer."""
    scale = min(1.0, side / (picture.width * picture.height) ** 0.5)
    return max(8, round(picture.width * scale)), max(8, round(picture.height * scale))


def _reduced(grey: Image.Image, side: int) -> Image.Image:
    """Return a float copy of ``grey``, downscaled for the pyramid level ``side``."""
    return grey.resize(size_for(grey, 1.5 * side), Image.Resampling.BICUBIC, reducing_gap=3).convert("F")


def _refined(levels: list[Image.Image], box: Box, side: int, steps: int = _MAX_STEPS) -> tuple[Box, float]:
    """Improve ``box`` by Gauss-Newton steps, and return it with the correlation before the last step."""
    first, second = levels
    size, correlation = size_for(second, side), 0.0
    across, down = ((np.arange(length, dtype=np.float32) + 0.5) / length for length in size)
    for _ in range(steps):
        if min(*box.extent, *box.clipped().extent, *box.inverse().clipped().extent) < _MIN_OVERLAP:
            return box, 0.0
        a, b = (gaussian_filter(np.asarray(part), 1.0) for part in overlap(first, second, box, size))
        a, b = a - a.mean(), b - b.mean()
        if min(a.std(), b.std()) < 0.05:
            return WHOLE, 1.0  # There is nothing to align by.
        b *= a.std() / b.std()
        correlation = float((a * b).mean() / a.var())
        mean = (a + b) / 2
        slope_y, slope_x = np.gradient(mean)
        # The last three terms absorb a change of brightness, contrast and gamma.
        moves = slope_x * (1 - across), slope_y * (1 - down[:, None]), slope_x * across, slope_y * down[:, None]
        terms = np.stack([*moves, np.ones_like(a), mean / 64, (mean / 64) ** 2])[:, 2:-2, 2:-2].reshape(7, -1)
        residual = (b - a)[2:-2, 2:-2].ravel()
        weighted = terms / (1 + (residual / (3 * np.abs(residual).mean() + 1)) ** 2)
        normal = (weighted @ terms.T).astype(np.float64)
        normal += np.eye(7) * (1e-4 * np.trace(normal[:4, :4]) + 1e-6)
        shifts = np.linalg.solve(normal, weighted @ residual)[:4]
        box = _moved(box, shifts / np.tile(size, 2))
        if np.abs(shifts).max() < _SETTLED_PIXELS:
            break
    return box, correlation if min(box.extent) >= _MIN_OVERLAP else 0.0


def _moved(box: Box, shifts: np.ndarray) -> Box:
    """Return the box after the edges of the overlap have moved by ``shifts``, in fractions of the overlap."""
    shared = box.clipped()
    start, extent = np.tile(shared[:2], 2), np.tile(shared.extent, 2)
    place = (np.array(box) - start) / extent
    return Box(*(box + extent * (np.tile(shifts[:2], 2) * (1 - place) + np.tile(shifts[2:], 2) * place)).tolist())


def _snapped(box: Box, first: tuple[int, int], second: tuple[int, int]) -> Box:
    """Round the box to whole pixels of either picture if it is very close to them, as a real crop is."""
    for candidate, size, is_inverse in ((box, first, False), (box.inverse(), second, True)):
        pixels = np.array(candidate.in_pixels(size))
        if np.abs(pixels - pixels.round()).max() <= _SNAP_PIXELS:
            rounded = Box(*(pixels.round() / np.tile(size, 2)).tolist())
            return rounded.inverse() if is_inverse else rounded
    return box
