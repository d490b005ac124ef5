"""The records that every label format is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """A concept's bounding box, in pixels as the label file gives it. It is never empty, but may exceed the photo."""

    concept: str
    x0: float
    y0: float
    x1: float
    y1: float


class Skipped(NamedTuple):
    """A label or photo that could not be used, as it is reported to the user."""

    item: str  # The file, and the line or entry in it.
    reason: str


@dataclass(slots=True)
class Entry:
    """What a format's reader says about one photo, before the photo is looked for."""

    item: str
    photo: str  # As written in the label file.
    concepts: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None
    home: Path | None = None  # The label file's folder, if that file describes only this photo.
    aliases: tuple[str, ...] = ()  # Names to try after ``photo``.
    file: Path | None = None  # The photo's path, if the reader has already found it.
    embedded: Callable[[], bytes] | None = None  # Returns the photo's bytes, if the label file embeds them.
    subset: str = ""  # The split that the row states. The photo may be in a folder of that name.
    unsure: tuple[str, ...] = ()  # Concepts whose objects are marked as difficult, and count neither way.

    @classmethod
    def for_label_file(cls, path: Path, written: str = "") -> "Entry":
        """Create the entry of a file that labels one photo. The file's name outranks the name ``written`` inside it."""
        written = written.strip().replace("\\", "/")
        last = written.rpartition("/")[2]
        agree = path.stem in (last, last.rpartition(".")[0])
        names = [last, written, path.stem] if agree else [path.stem, written, last]
        photo, *aliases = dict.fromkeys(filter(None, names))
        return cls(str(path), photo, home=path.parent, aliases=tuple(aliases))


@dataclass(frozen=True, slots=True)
class LabelledImage:
    """A photo with all of its labels."""

    path: Path
    concepts: tuple[str, ...]  # Each once, in the order written.
    boxes: tuple[Box, ...] = ()
    size: tuple[int, int] | None = None  # The declared (width, height), which the boxes refer to. YOLO's is (1, 1).
    unsure: tuple[str, ...] = ()  # Concepts that count neither as present nor as absent.


@dataclass(frozen=True, slots=True)
class Labels:
    """A set of labelled photos, as ``read_labels`` returns it."""

    images: list[LabelledImage]
    concepts: list[str]  # The concepts that occur, sorted.
    skipped: list[Skipped] = field(default_factory=list)
    unlisted: str = "absent"  # Or "unknown": a concept that is not listed may still be in the photo.
    left_out: int = 0  # The number of photos that were dropped because they have no concept and unlisted is "unknown".
    split: str | None = None  # The split that was read, if the data set has splits.

    def matrix(self, concepts: Sequence[str]) -> np.ndarray:
        """Return bool [images, concepts]: which photo has which of ``concepts``."""
        return tag_matrix([image.concepts for image in self.images], concepts)


def tag_matrix(tag_lists: Sequence[Sequence[str]], concepts: Sequence[str]) -> np.ndarray:
    """Return bool [lists, concepts]: which list holds which concept. Other tags are ignored."""
    present = np.zeros((len(tag_lists), len(concepts)), dtype=bool)
    present[tag_pairs(tag_lists, concepts)] = True
    return present


def tag_pairs(tag_lists: Sequence[Sequence[str]], concepts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and column indices at which ``tag_matrix`` is true, in row-major order."""
    columns = {concept: column for column, concept in enumerate(concepts)}
    flat_indices = [
        row * len(concepts) + columns[tag] for row, tags in enumerate(tag_lists) for tag in tags if tag in columns
    ]
    return np.divmod(np.unique(np.array(flat_indices, np.int64)), max(1, len(concepts)))
