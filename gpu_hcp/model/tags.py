"""Ranks each photo's scores, and chooses which of them become its tags, for ``annotate`` and an index alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, library
from gpu_hcp.tagging.boxes import Box
from gpu_hcp.tagging.redundancy import CANDIDATES, GUESSED_ANIMAL, TELLING, Redundancy

if TYPE_CHECKING:
    from gpu_hcp.tagging.regional import Reason

RANKED_COLUMNS = "ranked_concepts", "ranked_scores", "ranked_counts"
"""The names that the fields of ``Ranked`` have as columns of a batch."""
RULED_OUT = np.float32(2e-38)
"""The score of a concept that the user has ruled out. It is above 0 so that a photo's signature is never all zeros."""


class Tag(NamedTuple):
    """A concept that is reported for a photo, with its score from 0 to 1."""

    concept: str
    score: float


@dataclass(frozen=True)
class Annotation:
    """The result of ``Model.annotate`` for one photo.

    ``image`` is spelled as it was given, and ``tags`` are best first. A photo that failed has an ``error``.
    """

    image: str
    tags: list[Tag]
    error: str | None = None
    boxes: list[Box] | None = None
    """A box ``(x, y, width, height)`` for each tag, if boxes were requested."""
    size: tuple[int, int] | None = None
    """The upright photo's width and height, if boxes or reasons were requested."""
    reasons: "list[Reason] | None" = None
    """A reason for each tag, if reasons were requested."""
    start: float | None = None
    """For a video's shot, when it starts, in seconds."""
    end: float | None = None


class Ranked(NamedTuple):
    """Each photo's best and confident concepts, best first, followed by others that do not reach their thresholds."""

    concepts: Array
    """int32 [n, w]. Ties go to the earlier concept."""
    scores: Array
    """float32 [n, w]."""
    counts: Array
    """[n]: the number of leading columns that include all of a photo's best and confident concepts."""

    @classmethod
    def of(cls, columns: Mapping[str, Array]) -> "Ranked":
        return cls(*(columns[name] for name in RANKED_COLUMNS))

    def columns(self) -> dict[str, Array]:
        return dict(zip(RANKED_COLUMNS, self, strict=True))

    def narrowed(self, width: int) -> "Ranked":
        return Ranked(self.concepts[:, :width], self.scores[:, :width], self.counts)

    @classmethod
    def joined(cls, parts: Sequence["Ranked"]) -> "Ranked":
        """Concatenate rankings of NumPy arrays. Narrower ones are padded with scores of -1, below any threshold."""
        width = max(part.scores.shape[1] for part in parts)
        pads = [((0, 0), (0, width - part.scores.shape[1])) for part in parts]
        return cls(
            np.concatenate([np.pad(part.concepts, pad) for part, pad in zip(parts, pads, strict=True)]),
            np.concatenate(
                [np.pad(part.scores, pad, constant_values=-1) for part, pad in zip(parts, pads, strict=True)]
            ),
            np.concatenate([part.counts for part in parts]),
        )


def ranked(scores: Array, best: int, thresholds: Array) -> Ranked:
    """Rank ``scores`` [n, V], to find each photo's ``best`` concepts and all that reach their ``thresholds`` [V].

    On a GPU those are moved to the front, so that only a few columns have to be copied to the host.
    """
    if isinstance(scores, np.ndarray):
        order = np.argsort(-scores, axis=1, kind="stable").astype(np.int32)
        return Ranked(order, np.take_along_axis(scores, order, 1), np.full(len(scores), scores.shape[1]))
    values, concepts = scores.sort(dim=1, descending=True, stable=True)
    wanted = (values >= thresholds[concepts]) | (library(scores).arange(scores.shape[1], device=scores.device) < best)
    positions = wanted.byte().argsort(dim=1, descending=True, stable=True)
    return Ranked(concepts.gather(1, positions).int(), values.gather(1, positions), wanted.sum(1))


def score_columns(scores: Array, best: int | None, thresholds: Array) -> dict[str, Array]:
    """Return the column ``scores`` [n, V] or, if only the ``best`` concepts are wanted, the ``RANKED_COLUMNS``."""
    return {"scores": scores} if best is None else ranked(scores, best, thresholds).columns()


@dataclass(frozen=True, eq=False)
class TagChoice:
    """Picks a photo's tags: the ``top`` best or, if ``confident``, all that reach their ``thresholds`` [V]."""

    top: int
    confident: bool
    thresholds: np.ndarray
    repeats: Redundancy | None

    @property
    def width(self) -> int:
        """How many of a photo's best concepts the choice can depend on."""
        return len(self.thresholds) if self.confident else min(max(self.top, CANDIDATES), len(self.thresholds))

    def kept(self, concepts: np.ndarray, scores: np.ndarray, pinned: np.ndarray | None = None) -> np.ndarray:
        """Return bool [n, w]: which of the ``concepts`` are tags, given their ``scores`` [n, w], best first.

        Another name for a thing that is already tagged is kept only if it is needed to reach ``top``, or if it is
        ``pinned`` (bool [n, w]), as a user's yes is. A ``top`` of 16 or more that covers all concepts asks for every
        score, and is the only case in which a ruled-out concept is listed.
        """
        allowed = scores != RULED_OUT
        if self.confident:
            return allowed & (scores >= self.thresholds[concepts])
        if self.top >= max(CANDIDATES, len(self.thresholds)):
            return np.ones_like(allowed)
        width = concepts.shape[1]
        if self.repeats is None or self.top >= width:
            return allowed & (np.arange(width) < self.top)
        priorities = self.repeats.priorities(concepts, scores, self.thresholds).astype(np.int32, order="C")
        priorities[~allowed] = GUESSED_ANIMAL + 1
        if pinned is not None:
            priorities[pinned] = TELLING
        # Equal priorities go by position, which also makes the keys of a row distinct.
        keys = priorities * width + np.arange(width, dtype=np.int32)
        return allowed & (keys < np.sort(keys, axis=1)[:, self.top, None])
