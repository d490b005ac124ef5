"""Grows a lattice of frequent itemsets, one level at a time.

A set's first column is its root: the row of the bitsets that selects the transactions in which support is counted. Each
root has its own lattice and minimum count, and all of them grow together.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp_kernels.support.candidates import join

CANDIDATES_AT_ONCE = 1 << 17
JOINS_PER_SET = 500
"""A level may try this many candidates for each set allowed by the limit, so that a hopeless search also ends."""


class Level(NamedTuple):
    """The sorted sets of one size. ``join`` explains ``family`` and ``tail``, which at level 1 are both the root."""

    sets: np.ndarray
    """int32 [m, 1 + size]."""
    family: np.ndarray
    tail: np.ndarray
    counts: np.ndarray


@dataclass
class Lattice:
    """The frequent sets found so far, in ``levels``.

    ``count`` is a kernel that returns the support of sets. The roots are the first rows of its bitsets, and
    ``min_counts`` has the minimum support for each.
    """

    count: Callable[[np.ndarray], np.ndarray]
    min_counts: np.ndarray
    limit: int
    advice: str
    """What the error tells the user to do if there are more than ``limit`` sets."""

    def __post_init__(self) -> None:
        self.levels: list[Level] = []

    def start(self, items: range) -> None:
        """Build level 1 from the items in these rows of the bitsets."""
        self.add(self._frequent(*block) for block in self._singles(items))

    def grow(self, max_size: int | None) -> None:
        """Add levels until one is empty or the sets have ``max_size`` items."""
        while len(self.levels[-1].sets) and (max_size is None or len(self.levels) < max_size):
            self.add(self._frequent(*block) for block in self._joined())

    def add(self, parts: Iterable[Level]) -> None:
        """Append the next level, given as one or more parts in order."""
        kept, total = [], sum(len(level.sets) for level in self.levels)
        for part in parts:
            total += len(part.sets)
            if total > self.limit:
                raise self._too_many_error(f"more than {self.limit:,} frequent sets")
            kept.append(part)
        self.levels.append(kept[0] if len(kept) == 1 else Level(*map(np.concatenate, zip(*kept, strict=True))))

    def _singles(self, items: range) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield blocks of the candidates for level 1: every root with every item."""
        roots, rows = (np.asarray(span, np.int32) for span in (range(len(self.min_counts)), items))
        for block_roots in np.array_split(roots, 1 + len(roots) * len(rows) // CANDIDATES_AT_ONCE):
            root = block_roots.repeat(len(rows))
            yield np.stack([root, np.tile(rows, len(block_roots))], 1), root, root

    def _joined(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield blocks of the candidates for the next level, by joining sets that share a prefix."""
        level = self.levels[-1]
        parents = len(self.levels[-2].sets if len(self.levels) > 1 else self.min_counts)
        sizes = np.bincount(level.family, minlength=parents)
        if (joins := int(sizes @ (sizes - 1)) // 2) > JOINS_PER_SET * self.limit:
            raise self._too_many_error(f"{joins:,} candidates, over the limit of {JOINS_PER_SET * self.limit:,},")
        children, capacity = np.append(0, sizes.cumsum()), max(CANDIDATES_AT_ONCE, int(sizes.max()))
        start = 0
        while start < len(level.sets):
            start, *block = join(start, level.sets, level.family, level.tail, children, capacity)
            yield tuple(block)

    def _frequent(self, sets: np.ndarray, family: np.ndarray, tail: np.ndarray) -> Level:
        counts = self.count(sets)
        frequent = np.flatnonzero(counts >= self.min_counts.take(sets[:, 0]))
        return Level(*(part.take(frequent, 0) for part in (sets, family, tail, counts)))

    def _too_many_error(self, what: str) -> InputError:
        return InputError(f"Apriori reached {what} at size {len(self.levels) + 1}. {self.advice}")
