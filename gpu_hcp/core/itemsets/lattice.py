"""Grows a lattice of frequent sets, one level at a time.

A set's first column is its root: the row of the bitsets that marks the transactions to count in. Each root
has a lattice and a minimum count of its own, and all of them grow together.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp_kernels.support.candidates import join

CANDIDATES_AT_ONCE = 1 << 17
JOINS_PER_SET = 500
"""A level may try this many times the limit on sets, so that a hopeless search ends too."""


class Level(NamedTuple):
    """Sets of one size, sorted. ``join`` describes ``family`` and ``tail``; at level 1 both are the root."""

    sets: np.ndarray
    """int32 [m, 1 + size]."""
    family: np.ndarray
    tail: np.ndarray
    counts: np.ndarray


@dataclass
class Lattice:
    """``count`` is a support kernel's. Roots are the first rows of its bitsets, and ``min_counts`` theirs."""

    count: Callable[[np.ndarray], np.ndarray]
    min_counts: np.ndarray
    limit: int
    advice: str
    """What the user can do about a lattice of over ``limit`` sets."""

    def __post_init__(self) -> None:
        self.levels: list[Level] = []

    def start(self, items: range) -> None:
        """Level 1, from these rows of the bitsets."""
        self.add(self._frequent(*block) for block in self._singles(items))

    def grow(self, max_size: int | None) -> None:
        while len(self.levels[-1].sets) and (max_size is None or len(self.levels) < max_size):
            self.add(self._frequent(*block) for block in self._joined())

    def add(self, parts: Iterable[Level]) -> None:
        """The next level, from one or more parts in order."""
        kept, total = [], sum(len(level.sets) for level in self.levels)
        for part in parts:
            total += len(part.sets)
            if total > self.limit:
                raise self._exploded(f"more than {self.limit:,} frequent sets")
            kept.append(part)
        self.levels.append(kept[0] if len(kept) == 1 else Level(*map(np.concatenate, zip(*kept, strict=True))))

    def _singles(self, items: range) -> Iterator[tuple[np.ndarray, ...]]:
        roots, rows = (np.asarray(span, np.int32) for span in (range(len(self.min_counts)), items))
        for some in np.array_split(roots, 1 + len(roots) * len(rows) // CANDIDATES_AT_ONCE):
            root = some.repeat(len(rows))
            yield np.stack([root, np.tile(rows, len(some))], 1), root, root

    def _joined(self) -> Iterator[tuple[np.ndarray, ...]]:
        level = self.levels[-1]
        below = len(self.levels[-2].sets if len(self.levels) > 1 else self.min_counts)
        sizes = np.bincount(level.family, minlength=below)
        if (joins := int(sizes @ (sizes - 1)) // 2) > JOINS_PER_SET * self.limit:
            raise self._exploded(f"{joins:,} candidates, over the limit of {JOINS_PER_SET * self.limit:,},")
        children, room = np.append(0, sizes.cumsum()), max(CANDIDATES_AT_ONCE, int(sizes.max()))
        start = 0
        while start < len(level.sets):
            start, *block = join(start, level.sets, level.family, level.tail, children, room)
            yield tuple(block)

    def _frequent(self, sets: np.ndarray, family: np.ndarray, tail: np.ndarray) -> Level:
        counts = self.count(sets)
        frequent = np.flatnonzero(counts >= self.min_counts.take(sets[:, 0]))
        return Level(*(part.take(frequent, 0) for part in (sets, family, tail, counts)))

    def _exploded(self, what: str) -> InputError:
        return InputError(f"Apriori reached {what} at size {len(self.levels) + 1}. {self.advice}")
