"""Finds concepts that name the same thing, so that a photo's top tags name different things."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.tagging.everyday import BROAD, PLAIN, THRESHOLDS, built_in_name, everyday
from gpu_hcp.tagging.lexicon import Lexicon

CANDIDATES = 16
"""A photo's tags are chosen among this many of its best concepts, which is as many as an index stores."""
SYNONYM_COSINE = 0.7
"""Two concepts are near-synonyms if their centred text embeddings have at least this cosine."""
MAX_SYNONYMS = 64
DOMINANCE = 0.2
"""A child whose log-odds are within this much of its parent's holds two thirds of the evidence, and dominates it."""
SIMILARITY_SCALE = 7.0
"""``exp(scale · (cosine - 1))`` approximates a word's softmax probability in a photo of a similar word."""
_AT_ONCE = 1024

HIDES, NARROWS, DIVIDES = 1, 2, 3
"""The relations of a pair's first concept to its second. The values are stored in model files.

``HIDES``: the first hides the second if it scores higher. ``NARROWS``: likewise, but a confident child that dominates
its parent replaces it. ``DIVIDES``: a broad parent is replaced by all of its confident children.
"""


@dataclass(frozen=True, eq=False)
class Redundancy:
    """The ordered pairs of concepts that can name the same thing, and which of the two then becomes the tag."""

    pairs: np.ndarray
    """int64 [p], sorted: ``first * V + second``."""
    relations: np.ndarray
    """uint8 [p]: ``HIDES``, ``NARROWS`` or ``DIVIDES`` for each pair."""

    @classmethod
    def of(cls, concepts: Sequence[str], lexicon: Lexicon, protected: int = 0) -> Self:
        """Find the pairs of near-synonyms, and of parents and children.

        The first ``protected`` concepts were trained, and are never hidden or replaced.
        """
        count, built_in = len(concepts), set(everyday().concepts)
        relations = {}
        has_built_in = built_in <= set(concepts)
        for start, cosines in _cosines(lexicon.meanings):
            for first in np.flatnonzero((cosines >= SYNONYM_COSINE).any(1)).tolist():
                synonyms = np.flatnonzero(cosines[first] >= SYNONYM_COSINE)
                for second in synonyms[np.argsort(-cosines[first, synonyms], kind="stable")[:MAX_SYNONYMS]].tolist():
                    relations[start + first, second] = relations[second, start + first] = HIDES
        for parent, child in lexicon.narrower_pairs():
            built_in_word = built_in_name(concepts[parent])[0]
            relation = DIVIDES if built_in_word in BROAD or built_in_word not in built_in else NARROWS
            # A user who lists a few children wants them as tags. In the full built-in list they are only a detail.
            is_detail = built_in_word in PLAIN and has_built_in and concepts[child] in built_in
            keeps_parent = (
                parent < protected or is_detail or (relation == NARROWS and lexicon.common[lexicon.rows[child]])
            )
            relations[parent, child] = HIDES if keeps_parent else relation
            relations[child, parent] = HIDES
        keys = sorted(
            (first * count + second, how) for (first, second), how in relations.items() if second >= protected
        )
        return cls(np.array([key for key, _ in keys], np.int64), np.array([how for _, how in keys], np.uint8))

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        return cls(**tree)

    def state(self) -> Tree:
        return dict(vars(self))

    def among(self, old_count: int, count: int) -> "Redundancy":
        """Renumber the pairs for a model that grows from ``old_count`` to ``count`` concepts. New ones get no pair."""
        return Redundancy(self.pairs // old_count * count + self.pairs % old_count, self.relations)

    def distinct(self, concepts: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return bool [n, w]: which of each photo's best concepts are not redundant with another of them.

        ``concepts`` and ``scores`` are [n, w], best first, and ``thresholds`` is [V].
        """
        if not len(self.pairs):
            return np.ones(concepts.shape, bool)
        keys = concepts.astype(np.int64)[:, :, None] * len(thresholds) + concepts[:, None]
        positions = np.searchsorted(self.pairs, keys).clip(max=len(self.pairs) - 1)
        relation = np.where(self.pairs[positions] == keys, self.relations[positions], 0)
        clipped = scores.astype(np.float64).clip(1e-30, 1 - 1e-7)
        logits = np.log(clipped / (1 - clipped))
        confident = (scores >= thresholds[concepts])[:, None]
        dominant_children = (relation == NARROWS) & confident & (logits[:, :, None] - logits[:, None] < DOMINANCE)
        kept = ~((relation == DIVIDES) & confident).any(2)
        hides = (relation > 0) & ~dominant_children
        for rank in range(1, concepts.shape[1]):
            kept[:, rank] &= ~(kept[:, :rank] & hides[:, :rank, rank]).any(1)
        return kept & ~(dominant_children & kept[:, None]).any(2)


def zero_shot_thresholds(lexicon: Lexicon) -> np.ndarray:
    """Return the thresholds, float32 [V]: usually 0.5, and higher for a word with many similar words in the list.

    Built-in words compete with each other in the softmax. Other words do not, so without a higher threshold one heron
    would be tagged as twenty species of heron.
    """
    rows, first, inverse = np.unique(lexicon.rows, return_index=True, return_inverse=True)
    added = np.flatnonzero(rows >= lexicon.background)
    similar_counts, meanings = np.ones(len(rows), np.float32), lexicon.meanings[first[added]]
    for start, cosines in _cosines(meanings):
        similar_counts[added[start : start + _AT_ONCE]] = np.exp(SIMILARITY_SCALE * (cosines - 1)).sum(1).clip(1)
    thresholds = similar_counts / (1 + similar_counts)
    for word, threshold in THRESHOLDS.items():
        thresholds[rows == everyday().concepts.index(word)] = threshold
    return thresholds[inverse]


def _cosines(embeddings: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the cosine matrix of a set of words with itself, as (first row, block of rows), with a diagonal of -1."""
    for start in range(0, len(embeddings), _AT_ONCE):
        cosines = embeddings[start : start + _AT_ONCE] @ embeddings.T
        np.fill_diagonal(cosines[:, start:], -1)
        yield start, cosines
