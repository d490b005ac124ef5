"""Which concepts name the same thing, so that a photo's few best tags are different things."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.everyday import BROAD, PLAIN, THRESHOLDS, built_in_name, everyday
from gpu_hcp.methods.embedding.lexicon import Lexicon

CANDIDATES = 16
"""A photo's best concepts, among which its tags are chosen: as many as an index keeps."""
TWIN_COSINE = 0.7
MOST_TWINS = 64
DOMINANCE = 0.2
"""A kind whose log-odds are this close to its concept's holds two thirds of the evidence."""
RIVAL_SHARPNESS = 7.0
"""Gives a word about the share, in a photo of a similar word, that the cosine between them suggests."""
_AT_ONCE = 1024

HIDES, NARROWS, DIVIDES = 1, 2, 3
"""What the first of a pair does. It hides the second if it is better. A concept ``NARROWS`` to a kind that dominates
it, and a broad one ``DIVIDES`` into all its confident kinds."""


@dataclass(frozen=True, eq=False)
class Repeats:
    pairs: np.ndarray
    """int64 [p], sorted: ``first * V + second``."""
    relations: np.ndarray
    """uint8 [p]."""

    @classmethod
    def of(cls, concepts: Sequence[str], lexicon: Lexicon, protected: int = 0) -> Self:
        """The first ``protected`` concepts were trained, and never give way."""
        count, found, built_in = len(concepts), {}, set(everyday().concepts)
        has_built_in = built_in <= set(concepts)
        for start, cosines in _cosines(lexicon.meanings, lexicon.meanings):
            for first in np.flatnonzero((cosines >= TWIN_COSINE).any(1)).tolist():
                twins = np.flatnonzero(cosines[first] >= TWIN_COSINE)
                for second in twins[np.argsort(-cosines[first, twins], kind="stable")[:MOST_TWINS]].tolist():
                    found[start + first, second] = found[second, start + first] = HIDES
        for parent, kind in lexicon.narrower_pairs():
            known = built_in_name(concepts[parent])[0]
            relation = DIVIDES if known in BROAD or known not in built_in else NARROWS
            # Whoever lists a few kinds wants to see them; among all the built-in words they are a detail.
            detail = known in PLAIN and has_built_in and concepts[kind] in built_in
            plain = parent < protected or detail or (relation == NARROWS and lexicon.common[lexicon.rows[kind]])
            found[parent, kind] = HIDES if plain else relation
            found[kind, parent] = HIDES
        keys = sorted((first * count + second, how) for (first, second), how in found.items() if second >= protected)
        return cls(np.array([key for key, _ in keys], np.int64), np.array([how for _, how in keys], np.uint8))

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        return cls(**tree)

    def state(self) -> Tree:
        return dict(vars(self))

    def among(self, own: int, count: int) -> "Repeats":
        """For ``count`` concepts, of which those after its ``own`` repeat nothing."""
        return Repeats(self.pairs // own * count + self.pairs % own, self.relations)

    def distinct(self, concepts: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """bool [n, w]: which of each photo's best ``concepts`` [n, w], in order, repeat no other."""
        if not len(self.pairs):
            return np.ones(concepts.shape, bool)
        keys = concepts.astype(np.int64)[:, :, None] * len(thresholds) + concepts[:, None]
        at = np.searchsorted(self.pairs, keys).clip(max=len(self.pairs) - 1)
        relation = np.where(self.pairs[at] == keys, self.relations[at], 0)
        inside = scores.astype(np.float64).clip(1e-30, 1 - 1e-7)
        logits, sure = np.log(inside / (1 - inside)), (scores >= thresholds[concepts])[:, None]
        heirs = (relation == NARROWS) & sure & (logits[:, :, None] - logits[:, None] < DOMINANCE)
        standing = ~((relation == DIVIDES) & sure).any(2)
        hides = (relation > 0) & ~heirs
        for rank in range(1, concepts.shape[1]):
            standing[:, rank] &= ~(standing[:, :rank] & hides[:, :rank, rank]).any(1)
        return standing & ~(heirs & standing[:, None]).any(2)


def zero_shot_thresholds(lexicon: Lexicon) -> np.ndarray:
    """float32 [V]: as a rule 0.5, and more for a word with many look-alikes in the list.

    Built-in words compete for a share. Others do not, so without this one heron would be twenty species of heron.
    """
    rows, first, inverse = np.unique(lexicon.rows, return_index=True, return_inverse=True)
    added = np.flatnonzero(rows >= lexicon.background)
    crowds, meanings = np.ones(len(rows), np.float32), lexicon.meanings[first[added]]
    for start, cosines in _cosines(meanings, meanings):
        crowds[added[start : start + _AT_ONCE]] = np.exp(RIVAL_SHARPNESS * (cosines - 1)).sum(1).clip(1)
    thresholds = crowds / (1 + crowds)
    for word, threshold in THRESHOLDS.items():
        thresholds[rows == everyday().concepts.index(word)] = threshold
    return thresholds[inverse]


def _cosines(some: np.ndarray, others: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of rows, with -1 between a word and itself."""
    for start in range(0, len(some), _AT_ONCE):
        cosines = some[start : start + _AT_ONCE] @ others.T
        np.fill_diagonal(cosines[:, start:], -1)
        yield start, cosines
