"""Converts the shapes of any label format to boxes, and boxes to fractions of the upright photo."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpu_hcp.core.errors import UsageError
from gpu_hcp.labels.records import Box, Entry, LabelledImage, Skipped
from gpu_hcp.readers import Photo

BOX_FRAMES = ("upright", "stored")
# For each EXIF orientation: whether x and y are swapped, and then whether each of them is flipped.
_ORIENTATIONS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

Outline = Iterable[Iterable[Any]]  # Points (x, y), as numbers or as text.


def add_shape(entry: Entry, concept: str, outline: Callable[[], Outline], item: str) -> Iterator[Skipped]:
    """Add the concept to ``entry``, with the outline's bounding box unless that is empty.

    A malformed outline yields a ``Skipped``. This is a generator, so nothing is added until it is iterated.
    """
    entry.concepts.append(concept)
    try:
        points = [(float(x), float(y)) for x, y in outline()]
        if not math.isfinite(sum(map(sum, points))):
            raise ValueError
    except (TypeError, ValueError, LookupError, OverflowError):
        yield Skipped(item, f"the coordinates of {concept!r} are malformed; the concept is kept without a box")
        return
    if points:
        xs, ys = zip(*points, strict=True)
        if max(xs) > min(xs) and max(ys) > min(ys):
            entry.boxes.append(Box(concept, min(xs), min(ys), max(xs), max(ys)))


def declared_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Parse a (width, height). Return None if either is missing, zero or not a number, which is common."""
    try:
        size = round(float(width)), round(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def check_box_frame(frame: str) -> None:
    if frame not in BOX_FRAMES:
        raise UsageError(f"unknown box frame {frame!r}: use {' or '.join(BOX_FRAMES)}")


def needs_orientation(image: LabelledImage, size: tuple[int, int], frame: str) -> bool:
    """Tell whether the boxes may have been drawn on the photo as stored, so that its EXIF orientation is needed.

    ``size`` is the (width, height) of the upright photo.
    """
    return frame == "stored" or _aspect_sign(image.size or size) * _aspect_sign(size) < 0


def upright_boxes(image: LabelledImage, photo: Photo, frame: str = "upright") -> list[Box]:
    """Return the boxes as fractions of the upright photo, clipped to it. Empty boxes are dropped.

    The boxes were drawn on the photo either upright or as stored. If its orientation is a quarter turn, the declared
    size tells which, by being wide or tall. Otherwise ``frame`` decides.
    """
    check_box_frame(frame)
    swapped, flip_x, flip_y = _ORIENTATIONS.get(photo.orientation, (False, False, False))
    agreement = _aspect_sign(image.size) * _aspect_sign(photo.size) if image.size else 0
    stored = agreement < 0 if swapped and agreement else frame == "stored"
    actual = photo.size[::-1] if stored and swapped else photo.size
    # The declared size counts, as the photo may have been resized since. If it is just transposed, that is a mistake.
    width, height = actual if image.size in (None, actual[::-1]) else image.size or actual
    boxes = []
    for concept, x0, y0, x1, y1 in image.boxes:
        x0, x1, y0, y1 = (min(max(v, 0.0), 1.0) for v in (x0 / width, x1 / width, y0 / height, y1 / height))
        if stored:
            x0, y0, x1, y1 = (y0, x0, y1, x1) if swapped else (x0, y0, x1, y1)
            x0, x1 = (1 - x1, 1 - x0) if flip_x else (x0, x1)
            y0, y1 = (1 - y1, 1 - y0) if flip_y else (y0, y1)
        if x1 > x0 and y1 > y0:
            boxes.append(Box(concept, x0, y0, x1, y1))
    return boxes


def _aspect_sign(size: tuple[int, int]) -> int:
    """Return 1 for a wide size, -1 for a tall one, and 0 for a square."""
    return (size[0] > size[1]) - (size[0] < size[1])
