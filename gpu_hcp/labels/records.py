"""The records that every label format is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """In pixels, as written: never empty, but it may reach past the photo's edge."""

    concept: str
    x0: float
    y0: float
    x1: float
    y1: float


class Skipped(NamedTuple):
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
    home: Path | None = None  # The folder of a label file that is about this photo alone.
    aliases: tuple[str, ...] = ()  # Names to try after ``photo``.
    file: Path | None = None  # The photo, where the reader has met it already.
    embedded: Callable[[], bytes] | None = None  # Gives the photo, where the label file holds it.
    subset: str = ""  # The split that its row states, whose photos may have a folder of that name.
    unsure: tuple[str, ...] = ()  # Concepts of objects that are too hard to make out to count.

    @classmethod
    def of_own_file(cls, path: Path, written: str = "") -> "Entry":
        """For a file that labels one photo. Its own name counts for more than the one ``written`` in it."""
        written = written.strip().replace("\\", "/")
        last = written.rpartition("/")[2]
        agree = path.stem in (last, last.rpartition(".")[0])
        names = [last, written, path.stem] if agree else [path.stem, written, last]
        photo, *aliases = dict.fromkeys(filter(None, names))
        return cls(str(path), photo, home=path.parent, aliases=tuple(aliases))


@dataclass(frozen=True, slots=True)
class LabelledImage:
    path: Path
    concepts: tuple[str, ...]  # Each once, in the order written.
    boxes: tuple[Box, ...] = ()
    size: tuple[int, int] | None = None  # (width, height) as declared: the boxes' frame. YOLO's is (1, 1).
    unsure: tuple[str, ...] = ()  # Concepts that count neither as present nor as absent.


@dataclass(frozen=True, slots=True)
class Labels:
    images: list[LabelledImage]
    concepts: list[str]  # Those that occur, sorted.
    skipped: list[Skipped] = field(default_factory=list)
    unlisted: str = "absent"  # Or "unknown": a concept that is not listed may still be in the photo.
    left_out: int = 0  # Photos with no concept, which say nothing where that is unknown.
    split: str | None = None  # The part that was read, of a set that states its splits.

    def matrix(self, concepts: Sequence[str]) -> np.ndarray:
        """bool [images, concepts]: which photo has which of ``concepts``."""
        return tag_matrix([image.concepts for image in self.images], concepts)


def tag_matrix(tag_lists: Sequence[Sequence[str]], concepts: Sequence[str]) -> np.ndarray:
    """bool [lists, concepts]. Other tags are passed over."""
    present = np.zeros((len(tag_lists), len(concepts)), dtype=bool)
    present[tag_pairs(tag_lists, concepts)] = True
    return present


def tag_pairs(tag_lists: Sequence[Sequence[str]], concepts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns where ``tag_matrix`` is true."""
    columns = {concept: column for column, concept in enumerate(concepts)}
    cells = [row * len(concepts) + columns[tag] for row, tags in enumerate(tag_lists) for tag in tags if tag in columns]
    return np.divmod(np.unique(np.array(cells, np.int64)), max(1, len(concepts)))
