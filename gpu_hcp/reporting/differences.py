"""Finds the sets of concepts that are much commoner in one collection than in another.

Apriori mines the frequent sets in both collections together, and Fisher's exact test compares each set's two counts.
Here a pair of anything is ours and then theirs, and a *side* is a position in such a pair.
"""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.special import rel_entr
from scipy.stats import hypergeom

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.itemsets.lattice import Lattice
from gpu_hcp.core.kernels import load_kernel
from gpu_hcp_kernels.support import WORD_BITS
from gpu_hcp_kernels.support.transactions import set_bits

ERROR_RATE = 0.01
"""The highest chance that anything is reported for two random samples of one collection."""
MIN_RATIO = 1.5
"""A set must be at least this many times as common on one side as on the other."""
MAX_CONCEPTS, MAX_PER_SIDE = 3, 10
MIN_COUNT, MIN_SHARE = 5, 0.005
"""A set needs this many photos on both sides together, and this share of the number of photos on the smaller side."""
MAX_IMBALANCE = 10
"""A side is sampled down to this many times the other's photos. More would add little power."""
MAX_SETS = 1_000_000
SUBSET_P_VALUE = 0.001
"""The p-value below which a set is taken to say more than one of its subsets."""
MAX_OVERLAP = 0.5
"""Two sets are near-synonyms if the Jaccard index of their photos exceeds this."""
_EVERY_PHOTO, _OUR_PHOTOS, _FIRST_CONCEPT = range(3)
"""The rows of the bitsets."""


class Difference(NamedTuple):
    """A set of concepts that is much commoner on one ``side``."""

    concepts: list[int]
    side: int
    p_value: float


def find_differences(
    ours: csr_array, theirs: csr_array, broader: Callable[[int], list[int]], weights: np.ndarray
) -> list[Difference]:
    """Return the differences that are neither chance nor redundant, the strongest first.

    ``ours`` and ``theirs`` [photos, V] store each photo's tags, and their rows must be in random order. ``broader``
    gives a concept's broader concepts. A set's strength is its G statistic times the least of its concepts' ``weights``
    [V], so that of two sets which say the same, the one with the more telling words is reported.
    """
    size = MAX_IMBALANCE * min(ours.shape[0], theirs.shape[0])
    if not size:
        return []
    itemsets = _Itemsets(ours[:size], theirs[:size])
    sets = itemsets.frequent()
    sets = sets[~_hold_a_broader_concept(sets, itemsets.concepts, broader)]
    tests = _Tests.of(sets, itemsets)
    tests = tests.only(_differ(tests.counts, itemsets.totals, tests.side, tests.limit))
    tests = tests.only(~_add_nothing_to_a_subset(tests))
    least_weights = np.append(weights, np.inf)[itemsets.concepts[tests.sets]].min(1)
    tests = tests.only(np.argsort(-least_weights * _g_statistic(tests.counts, itemsets.totals), kind="stable"))

    found: list[Difference] = []
    while len(tests.sets):
        first, tests = tests.only(np.arange(1)), tests.only(np.arange(1, len(tests.sets)))
        found.append(_difference(first, itemsets))
        if sum(each.side == first.side[0] for each in found) == MAX_PER_SIDE:
            tests = tests.only(tests.side != first.side)
        tests = tests.only(~_are_explained_by(first, tests, itemsets))
    return found


class _Itemsets:
    """Mines and counts sets of concepts in the photos of both sides.

    Sets are int32 [m, k], and their items are rows of the bitsets. ``_EVERY_PHOTO`` pads the smaller sets.
    """

    def __init__(self, ours: csr_array, theirs: csr_array) -> None:
        tags = vstack([ours, theirs], "csr")
        self.totals = np.array([ours.shape[0], theirs.shape[0]])
        self._min_count = max(MIN_COUNT, round(MIN_SHARE * self.totals.min()))
        is_common = np.bincount(tags.indices, minlength=tags.shape[1]) >= self._min_count
        self.concepts = np.append(np.full(_FIRST_CONCEPT, -1), np.flatnonzero(is_common))
        """The concept of each row of the bitsets, or -1."""
        words = -(-tags.shape[0] // WORD_BITS)
        bits = np.zeros((len(self.concepts), words), np.uint64)
        bits[_EVERY_PHOTO] = ~np.uint64(0)
        bits[_OUR_PHOTOS] = np.packbits(np.arange(words * WORD_BITS) < ours.shape[0], bitorder="little").view("<u8")
        rows = np.where(is_common, is_common.cumsum() - 1, -1)
        set_bits(tags.indptr.astype(np.int64), tags.indices.astype(np.int64), rows, bits[_FIRST_CONCEPT:])
        self._support = load_kernel("support", "counter", "cpu")(bits)

    def frequent(self) -> np.ndarray:
        """Return the frequent sets, the smaller ones first. The minimum count is doubled while there are too many.

        Which side a photo is on plays no part in this, or the choice of sets would bias their tests.
        """
        min_count = self._min_count
        while True:
            lattice = Lattice(self._support, np.array([min_count]), MAX_SETS, advice="")
            try:
                lattice.start(range(_FIRST_CONCEPT, len(self.concepts)))
                lattice.grow(MAX_CONCEPTS)
            except InputError:
                min_count *= 2
                continue
            levels = (level.sets[:, 1:] for level in lattice.levels)
            return np.concatenate([np.pad(sets, [(0, 0), (0, MAX_CONCEPTS - sets.shape[1])]) for sets in levels])

    def counts(self, sets: np.ndarray) -> np.ndarray:
        """Return int64 [m, 2]: how many photos of each side have each set."""
        both, ours = (self._support(np.insert(sets, 0, root, axis=1)) for root in (_EVERY_PHOTO, _OUR_PHOTOS))
        return np.stack([ours, both - ours], 1)


class _Tests(NamedTuple):
    """Some sets [m, k], with their counts [m, 2], the side where each is commoner, and the p-value it must reach."""

    sets: np.ndarray
    counts: np.ndarray
    side: np.ndarray
    limit: np.ndarray

    @classmethod
    def of(cls, sets: np.ndarray, itemsets: _Itemsets) -> "_Tests":
        """Count the sets, and divide ``ERROR_RATE`` equally among the sides and the sizes of sets."""
        counts, sizes = itemsets.counts(sets), np.count_nonzero(sets, axis=1)
        side, limit = (counts / itemsets.totals).argmax(1), np.zeros(len(sets))
        for size in range(1, MAX_CONCEPTS + 1):
            for each in range(2):
                supports = counts[sizes == size].sum(1)
                rate = ERROR_RATE / (2 * MAX_CONCEPTS)
                limit[(sizes == size) & (side == each)] = _tarone_limit(supports, itemsets.totals, each, rate)
        return cls(sets, counts, side, limit)

    def only(self, chosen: np.ndarray) -> "_Tests":
        return _Tests(*(column[chosen] for column in self))


def _tarone_limit(supports: np.ndarray, totals: np.ndarray, side: int, rate: float) -> float:
    """Return the p-value that keeps the chance of any false discovery on one side below ``rate``.

    This is Bonferroni's correction as Tarone improved it: a set is not counted if it has so few photos that it would
    not be significant even if all of them were on that side.
    """
    values, inverse = np.unique_inverse(supports)
    least = np.sort(hypergeom.pmf(np.minimum(values, totals[side]), totals.sum(), totals[side], values)[inverse])
    divisors = np.arange(1, len(least) + 2)
    return rate / divisors[np.searchsorted(least, rate / divisors, side="right") <= divisors][0]


def _p_values(counts: np.ndarray, totals: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return the p-values [m] of Fisher's one-sided exact test, for ``counts`` out of ``totals``, both [m, 2]."""
    each = np.arange(len(counts))
    tables = np.stack([counts[each, side] - 1, totals.sum(1), totals[each, side], counts.sum(1)], 1)
    distinct, inverse = np.unique(tables, axis=0, return_inverse=True)
    return hypergeom.sf(*distinct.T)[inverse.ravel()]


def _differ(counts: np.ndarray, totals: np.ndarray, side: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    """Return bool [m]: which ``counts`` [m, 2] out of ``totals`` are both much and significantly higher on ``side``."""
    each, totals = np.arange(len(counts)), np.broadcast_to(totals, counts.shape)
    shares = counts / np.maximum(totals, 1)
    differ = (shares[each, side] >= MIN_RATIO * shares[each, 1 - side]) & (counts[each, side] > 0)
    limits = np.broadcast_to(limit, len(each))
    differ[differ] = _p_values(counts[differ], totals[differ], side[differ]) <= limits[differ]
    return differ


def _g_statistic(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return half of the G statistic [m], which orders the sets nearly as their p-values do but never underflows."""
    pooled = counts.sum(1, keepdims=True) / totals.sum()
    return (rel_entr(counts, totals * pooled) + rel_entr(totals - counts, totals * (1 - pooled))).sum(1)


def _hold_a_broader_concept(sets: np.ndarray, concepts: np.ndarray, broader: Callable[[int], list[int]]) -> np.ndarray:
    """Return bool [m]: which sets hold a concept together with a broader one."""
    row_of = {concept: row for row, concept in enumerate(concepts.tolist()) if concept >= 0}
    related = np.zeros((len(concepts), len(concepts)), bool)
    for concept, row in row_of.items():
        related[row, [row_of[parent] for parent in broader(concept) if parent in row_of]] = True
    related |= related.T
    return np.any([related[first, second] for first, second in combinations(sets.T, 2)], axis=0)


def _add_nothing_to_a_subset(tests: _Tests) -> np.ndarray:
    """Return bool [m]: which sets have a subset among the ``tests``, within whose photos they do not differ."""
    sets = [tuple(filter(None, items)) for items in tests.sets.tolist()]
    position_of = {key: position for position, key in enumerate(zip(sets, tests.side.tolist(), strict=True))}
    pairs = [
        (position, position_of[subset, side])
        for (items, side), position in position_of.items()
        for size in range(1, len(items))
        for subset in combinations(items, size)
        if (subset, side) in position_of
    ]
    larger, smaller = np.array(pairs, int).reshape(-1, 2).T
    says_more = _differ(tests.counts[larger], tests.counts[smaller], tests.side[larger], SUBSET_P_VALUE)
    return np.isin(np.arange(len(sets)), larger[~says_more])


def _are_explained_by(reported: _Tests, tests: _Tests, itemsets: _Itemsets) -> np.ndarray:
    """Return bool [m]: which sets only repeat the one ``reported`` set.

    Such a set has mostly the same photos, or it differs neither among the photos of that set nor among the rest.
    """
    inside = itemsets.counts(np.hstack([reported.sets.repeat(len(tests.sets), 0), tests.sets]))
    overlap = inside.sum(1) / (tests.counts + reported.counts - inside).sum(1)
    differs_inside = _differ(inside, reported.counts, tests.side, tests.limit)
    differs_outside = _differ(tests.counts - inside, itemsets.totals - reported.counts, tests.side, tests.limit)
    return (overlap > MAX_OVERLAP) | ~(differs_inside | differs_outside)


def _difference(test: _Tests, itemsets: _Itemsets) -> Difference:
    """Describe the one set of ``test``."""
    concepts = [int(itemsets.concepts[row]) for row in test.sets[0] if row != _EVERY_PHOTO]
    (p_value,) = _p_values(test.counts, itemsets.totals[None], test.side)
    return Difference(concepts, int(test.side[0]), float(p_value))
