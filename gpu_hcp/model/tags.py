"""Puts each photo's concepts in order, where its scores are.

What a model says about photos.

Chooses which of a photo's scores are its tags, alike for ``annotate`` and for an index's rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, library
from gpu_hcp.tagging.boxes import Box
from gpu_hcp.tagging.redundancy import CANDIDATES, Redundancy

if TYPE_CHECKING:
    from gpu_hcp.tagging.regional import Reason


class Tag(NamedTuple):
    concept: str
    score: float


@dataclass(frozen=True)
class Annotation:
    """``image`` is spelled as it was given, and ``tags`` are best first. A failure has an ``error``."""

    image: str
    tags: list[Tag]
    error: str | None = None
    boxes: list[Box] | None = None
    """One for each tag, if they were asked for."""
    size: tuple[int, int] | None = None
    """With ``boxes`` or ``reasons``, the upright photo's width and height."""
    reasons: "list[Reason] | None" = None
    """One for each tag, if they were asked for."""


RANKED_COLUMNS = "ranked_concepts", "ranked_scores", "ranked_counts"
"""The names that the fields of ``Ranked`` have as columns of a batch."""


class Ranked(NamedTuple):
    """Each photo's wanted concepts, best first, and after them others, which do not reach their thresholds."""

    concepts: Array
    """int32 [n, w]. Ties go to the earlier concept."""
    scores: Array
    """float32 [n, w]."""
    counts: Array
    """[n]: a photo's wanted concepts lie within this many columns."""

    @classmethod
    def of(cls, columns: Mapping[str, Array]) -> "Ranked":
        return cls(*(columns[name] for name in RANKED_COLUMNS))

    def columns(self) -> dict[str, Array]:
        return dict(zip(RANKED_COLUMNS, self, strict=True))

    def narrowed(self, width: int) -> "Ranked":
        return Ranked(self.concepts[:, :width], self.scores[:, :width], self.counts)

    @classmethod
    def joined(cls, parts: Sequence["Ranked"]) -> "Ranked":
        """On the host. Narrower parts are filled up with scores below any threshold."""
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
    """Wanted are the ``best`` first, and all that reach their ``thresholds`` [V].

    A card moves those to the front, so that only a few columns need to come back.
    """
    if isinstance(scores, np.ndarray):
        order = np.argsort(-scores, axis=1, kind="stable").astype(np.int32)
        return Ranked(order, np.take_along_axis(scores, order, 1), np.full(len(scores), scores.shape[1]))
    values, concepts = scores.sort(dim=1, descending=True, stable=True)
    wanted = (values >= thresholds[concepts]) | (library(scores).arange(scores.shape[1], device=scores.device) < best)
    places = wanted.byte().argsort(dim=1, descending=True, stable=True)
    return Ranked(concepts.gather(1, places).int(), values.gather(1, places), wanted.sum(1))


def score_columns(scores: Array, best: int | None, thresholds: Array) -> dict[str, Array]:
    """Return the column ``scores`` [n, V] or, if only the ``best`` concepts are wanted, the ``RANKED_COLUMNS``."""
    return {"scores": scores} if best is None else ranked(scores, best, thresholds).columns()


RULED_OUT = np.float32(2e-38)
"""The score of a concept that the user has ruled out, which is no tag. It is not 0, so a signature remains."""


@dataclass(frozen=True, eq=False)
class TagChoice:
    """``top`` tags or, if ``confident``, all that reach their ``thresholds`` [V]."""

    top: int
    confident: bool
    thresholds: np.ndarray
    repeats: Redundancy | None

    @property
    def width(self) -> int:
        """How many of a photo's best concepts the choice can depend on."""
        return len(self.thresholds) if self.confident else min(max(self.top, CANDIDATES), len(self.thresholds))

    def kept(self, concepts: np.ndarray, scores: np.ndarray, pinned: np.ndarray | None = None) -> np.ndarray:
        """bool [n, w], for ``concepts`` and their ``scores`` [n, w], best first.

        Other names of a thing that is tagged already are taken only if the count needs them, or if they are ``pinned``
        (bool [n, w]), as the user's own yes is. A ``top`` of 16 or more that covers all concepts asks for every score,
        and so is the one case in which a concept that is ruled out is listed.
        """
        allowed = scores != RULED_OUT
        if self.confident:
            return allowed & (scores >= self.thresholds[concepts])
        if self.top >= max(CANDIDATES, len(self.thresholds)):
            return np.ones_like(allowed)
        places = np.broadcast_to(np.arange(concepts.shape[1]), concepts.shape)
        if self.repeats is not None and self.top < concepts.shape[1]:
            first = allowed & self.repeats.distinct(concepts, scores, self.thresholds)
            if pinned is not None:
                first |= pinned
            places = np.argsort(np.argsort(~first, axis=1, kind="stable"), axis=1)
        return allowed & (places < self.top)
