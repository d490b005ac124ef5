"""What a model says about photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array
from gpu_hcp.io.images.photo import NO_PHOTOS, Photos
from gpu_hcp.methods.embedding.boxes import Box
from gpu_hcp.model.ranking import Ranked, ranked

if TYPE_CHECKING:
    from gpu_hcp.methods.embedding.regional import Reason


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


class Wanted(NamedTuple):
    """What is to be computed for each photo."""

    refine: str
    regions: int = 0
    """In its code. With 0 it gets none."""
    best: int | None = None
    """If given, only this many concepts are wanted, and those that reach their thresholds."""
    sketch: bool = False


class Computed(NamedTuple):
    """As the fields of a ``ScoredBatch``, but on any device."""

    scores: Array
    best: Ranked | None = None
    embeddings: Array | None = None
    codes: Array | None = None
    sketches: Array | None = None

    @classmethod
    def of_scores(cls, scores: Array, wanted: Wanted, thresholds: Array) -> "Computed":
        return cls(scores) if wanted.best is None else cls(scores[:, :0], ranked(scores, wanted.best, thresholds))

    def each(self, convert: Callable[[Array], Array]) -> "Computed":
        seen = (None if part is None else convert(part) for part in (self.embeddings, self.codes, self.sketches))
        return Computed(convert(self.scores), self.best and Ranked(*map(convert, self.best)), *seen)


class ScoredBatch(NamedTuple):
    """``photos`` includes the failures; the arrays have a row for each of the others, in order."""

    photos: Photos
    scores: np.ndarray
    """float32 [n, V], after the context. It has no columns if only the ``best`` were wanted."""
    best: Ranked | None = None
    embeddings: np.ndarray | None = None
    """float16 [n, d] of length 1, if the model has an ``embedding_space`` and n is not 0."""
    codes: np.ndarray | None = None
    """uint8 [n, bytes]: the photos' cells, if they were asked for and the model has any."""
    sketches: np.ndarray | None = None
    """uint8 [n, bytes], if the photos were to be described."""

    @classmethod
    def joined(cls, parts: Sequence[Computed], photos: Photos = NO_PHOTOS) -> "ScoredBatch":
        if len(parts) == 1:
            return cls(photos, *parts[0])
        scores, best, *seen = zip(*parts, strict=True)
        more = (None if each[0] is None else np.concatenate(each) for each in seen)
        return cls(photos, np.concatenate(scores), best[0] and Ranked.joined(best), *more)
