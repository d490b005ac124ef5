"""What a model says about photos."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_hcp.io.images import Photo
from gpu_hcp.methods.embedding.boxes import Box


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
    """With ``boxes``, the upright photo's width and height."""


class ScoredBatch(NamedTuple):
    """``photos`` includes the failures; the arrays have a row for each of the others, in order."""

    photos: list[Photo]
    scores: np.ndarray
    """float32 [n, V], after the context."""
    ranking: np.ndarray
    """int32 [n, V]: the concepts, best first. Ties go to the earlier concept."""
    embeddings: np.ndarray | None = None
    """float16 [n, d] of length 1, if the model has an ``embedding_space`` and n is not 0."""
    codes: np.ndarray | None = None
    """uint8 [n, bytes]: the photos' cells, if they were asked for and the model has any."""
