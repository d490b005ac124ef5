"""Puts each photo's concepts in order, where its scores are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, library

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
