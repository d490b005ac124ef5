"""Finds concepts that add little to a photo's other tags, so that its top tags name different things that matter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.tagging.everyday import BROAD, INCIDENTAL, PLAIN, THRESHOLDS, animal_words, everyday
from gpu_hcp.tagging.zero_shot import ZeroShot

CANDIDATES = 16
"""A photo's tags are chosen among this many of its best concepts, which is as many as an index stores."""
SYNONYM_COSINE = 0.7
"""Two concepts are near-synonyms if their centred text embeddings have at least this cosine."""
MAX_SYNONYMS = 64
DOMINANCE = 0.2
"""A child whose log-odds are within this much of its parent's holds two thirds of the evidence, and dominates it."""
SURE = 0.9
"""A calibrated score from which a tag is chosen by what it says: over its parent, and over incidental words."""
SIMILARITY_SCALE = 7.0
"""``exp(scale · (cosine - 1))`` approximates a word's softmax probability in a photo of a similar word."""
_AT_ONCE = 1024
_TABLE_SLOTS = 1 << 24
"""The largest size of the lookup table of pairs, which is a power of two."""

TELLING, DISTINCT, REDUNDANT, GUESSED_ANIMAL = range(4)
"""The values of ``Redundancy.priorities``, in the order in which concepts become tags."""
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
    sure: float = 2.0
    """``SURE``, or more than any score if they are not calibrated."""
    incidental: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The default tags that seldom say what a photo is of."""
    animals: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """The default tags that must not be offered on a guess, in case the photo is of a person."""

    @classmethod
    def of(cls, concepts: Sequence[str], scorer: ZeroShot, protected: int = 0) -> Self:
        """Find the pairs of near-synonyms, and of parents and children.

        The first ``protected`` concepts were trained, and are never hidden or replaced.
        """
        count, lexicon, built_in = len(concepts), scorer.lexicon, everyday().concepts
        words = [built_in[row] if row < lexicon.background else None for row in lexicon.rows.tolist()]
        has_built_in, relations = 2 * len(set(words)) > len(built_in), {}
        for start, cosines in _cosines(lexicon.meanings):
            for first in np.flatnonzero((cosines >= SYNONYM_COSINE).any(1)).tolist():
                synonyms = np.flatnonzero(cosines[first] >= SYNONYM_COSINE)
                for second in synonyms[np.argsort(-cosines[first, synonyms], kind="stable")[:MAX_SYNONYMS]].tolist():
                    relations[start + first, second] = relations[second, start + first] = HIDES
        for parent, child in lexicon.narrower_pairs():
            relation = DIVIDES if words[parent] in BROAD or words[parent] is None else NARROWS
            # A user who lists a few children wants them as tags. In the full built-in list they are only a detail.
            is_detail = words[parent] in PLAIN and has_built_in and concepts[child] == words[child]
            keeps_parent = (
                parent < protected or is_detail or (relation == NARROWS and lexicon.common[lexicon.rows[child]])
            )
            relations[parent, child] = HIDES if keeps_parent else relation
            relations[child, parent] = HIDES
        keys = sorted(
            (first * count + second, how) for (first, second), how in relations.items() if second >= protected
        )
        pairs, codes = np.array([key for key, _ in keys], np.int64), np.array([how for _, how in keys], np.uint8)
        if scorer.calibrator is None:
            return cls(pairs, codes)
        incidental, animals = (
            np.flatnonzero([has_built_in and name in group and name not in concepts[:protected] for name in concepts])
            for group in (INCIDENTAL, animal_words())
        )
        return cls(pairs, codes, SURE, incidental, animals)

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        return cls(**tree)

    def state(self) -> Tree:
        return dict(vars(self))

    def among(self, old_count: int, count: int) -> "Redundancy":
        """Renumber the pairs for a model that grows from ``old_count`` to ``count`` concepts. New ones get no pair."""
        return replace(self, pairs=self.pairs // old_count * count + self.pairs % old_count)

    def priorities(self, concepts: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return the order [n, w] in which each photo's best concepts become tags, where equal values go by score.

        First come those that are sure and not incidental, then the other distinct ones, then the redundant ones, and
        last the animals that are not confident. ``concepts`` and ``scores`` are [n, w], best first.
        """
        # With the photos along the last axis, every step below works on long contiguous runs.
        concepts, scores = np.ascontiguousarray(concepts.T, np.intp), np.ascontiguousarray(scores.T)
        is_incidental, is_animal = np.zeros((2, len(thresholds)), bool)
        is_incidental[self.incidental], is_animal[self.animals] = True, True
        confident = scores >= thresholds.take(concepts)
        is_telling = (scores >= self.sure) & ~is_incidental.take(concepts)
        distinct = self._distinct(concepts, scores, confident, len(thresholds))
        priorities = np.where(distinct, np.where(is_telling, np.uint8(TELLING), DISTINCT), REDUNDANT)
        priorities[is_animal.take(concepts) & ~confident] = GUESSED_ANIMAL
        return priorities.T

    def _distinct(self, concepts: np.ndarray, scores: np.ndarray, confident: np.ndarray, count: int) -> np.ndarray:
        """Return which of each photo's best concepts are not redundant with another of them. All arrays are [w, n]."""
        kept, replacements = np.ones(concepts.shape, bool), []
        if not len(self.pairs):
            return kept
        for rank, relation in enumerate(self._relations_by_rank(concepts, count)):
            children, photos = np.divmod(np.flatnonzero((relation == NARROWS) & confident), concepts.shape[1])
            child_scores = scores[children, photos]
            is_close = _log_odds(scores[rank, photos]) - _log_odds(child_scores) < DOMINANCE
            dominates = is_close | (child_scores >= self.sure)
            dominant_children = children[dominates], photos[dominates]
            replacements.append(dominant_children)
            kept[rank] &= ~((relation == DIVIDES) & confident).any(0)
            hides = (relation > 0) & kept[rank]
            hides[dominant_children] = False
            kept[rank + 1 :] &= ~hides[rank + 1 :]
        distinct = kept.copy()
        for rank, (children, photos) in enumerate(replacements):
            distinct[rank, photos[kept[children, photos]]] = False
        return distinct

    def _relations_by_rank(self, concepts: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """Yield uint8 [w, n] for each rank: the relation of the concept there to each of the ``concepts``, or 0.

        The pairs are looked up in a table. If there are too many concepts for each pair to have a slot of its own, the
        table only rules pairs out, and the few others are found by binary search.
        """
        table = np.zeros(min(count * count, _TABLE_SLOTS), np.uint8)
        table[self.pairs % len(table)] = self.relations
        keys = np.empty_like(concepts)
        for first in concepts:
            np.add(first * count, concepts, out=keys)
            if len(table) == count * count:
                yield table.take(keys)
                continue
            relation = table.take(keys & (_TABLE_SLOTS - 1))
            possible = relation > 0
            positions = np.searchsorted(self.pairs, keys[possible]).clip(max=len(self.pairs) - 1)
            relation[possible] = np.where(self.pairs[positions] == keys[possible], self.relations[positions], 0)
            yield relation


def _log_odds(scores: np.ndarray) -> np.ndarray:
    clipped = scores.astype(np.float64).clip(1e-30, 1 - 1e-7)
    return np.log(clipped / (1 - clipped))


def zero_shot_thresholds(scorer: ZeroShot) -> np.ndarray:
    """Return the thresholds, float32 [V]: the calibrator's or 0.5, and higher for a word with many similar ones.

    Built-in words compete with each other in the softmax. Other words do not, so without a higher threshold one heron
    would be tagged as twenty species of heron.
    """
    lexicon, calibrator = scorer.lexicon, scorer.calibrator
    rows, first, inverse = np.unique(lexicon.rows, return_index=True, return_inverse=True)
    added = np.flatnonzero(rows >= lexicon.background)
    similar_counts, meanings = np.ones(len(rows), np.float32), lexicon.meanings[first[added]]
    for start, cosines in _cosines(meanings):
        similar_counts[added[start : start + _AT_ONCE]] = np.exp(SIMILARITY_SCALE * (cosines - 1)).sum(1).clip(1)
    odds = similar_counts * (calibrator.threshold / (1 - calibrator.threshold) if calibrator else 1)
    thresholds = odds / (1 + odds)
    for word, threshold in () if calibrator else THRESHOLDS.items():
        thresholds[rows == everyday().concepts.index(word)] = threshold
    return thresholds[inverse]


def _cosines(embeddings: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the cosine matrix of a set of words with itself, as (first row, block of rows), with a diagonal of -1."""
    for start in range(0, len(embeddings), _AT_ONCE):
        cosines = embeddings[start : start + _AT_ONCE] @ embeddings.T
        np.fill_diagonal(cosines[:, start:], -1)
        yield start, cosines
