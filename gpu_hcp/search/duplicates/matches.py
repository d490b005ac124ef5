"""Runs the pixel comparisons in worker processes, once for each pair of contents, and caches the results."""

from collections.abc import Iterable
from os.path import splitext

import numpy as np
from tqdm import tqdm

from gpu_hcp.readers.batch import Problem
from gpu_hcp.search.duplicates.alignment import Box
from gpu_hcp.search.duplicates.comparing import distances, placements
from gpu_hcp.search.duplicates.confirming import Match, Version
from gpu_hcp.search.duplicates.files import File, warn
from gpu_hcp.search.duplicates.inspection import compare
from gpu_hcp.search.duplicates.workers import run_in_workers

Pair = tuple[int, int]


class Matches:
    """A cache of which contents show the same picture. Only pairs whose sketches are within ``limit`` can match."""

    def __init__(self, files: Iterable[File], sketches: np.ndarray, limit: float, bar: tqdm) -> None:
        self._sketches, self._limit, self._bar = sketches, limit, bar
        self._known: dict[Pair, Match | None] = {}
        self._files: dict[int, File] = {}
        for file in sorted(files, key=lambda file: file.state.status is None):  # Local files are read fastest.
            self._files.setdefault(file.content, file)

    def get(self, first: int, second: int) -> Match | None:
        """Return each content's description relative to the other, or None if they differ or were not compared."""
        if first == second:
            return Version(), Version()
        if first < second:
            return self._known.get((first, second))
        match = self._known.get((second, first))
        return None if match is None else (match[1], match[0])

    def may_match(self, first: int, second: int) -> bool:
        """Return whether a match is possible, given the files' frame counts and exposure metadata."""
        if first not in self._files or second not in self._files:
            return False
        a, b = self._files[first].state, self._files[second].state
        return a.frames == b.frames > 0 and not a.exposure.differs_from(b.exposure)

    def are_saved_alike(self, first: int, second: int) -> bool:
        """Return whether the two files have the same dimensions and extension."""
        a, b = self._files[first].facts, self._files[second].facts
        return (a.width, a.height, splitext(a.path)[1]) == (b.width, b.height, splitext(b.path)[1])

    def distances(self, pairs: list[Pair]) -> np.ndarray:
        return distances(self._sketches, np.array(pairs, np.int64).reshape(-1, 2), self._limit)

    def compare(self, pairs: Iterable[Pair]) -> None:
        """Compare the ``pairs`` that are not yet cached. An unreadable pair causes a warning, and does not match."""
        new = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]} - self._known.keys())
        self._known.update(dict.fromkeys(new))
        new = [pair for pair in new if self.may_match(*pair)]
        new = [pair for pair, distance in zip(new, self.distances(new), strict=True) if distance <= self._limit]
        if not new:
            return
        calls = [
            (self._files[first].indexed, self._files[second].indexed, Box(*guess))
            for (first, second), guess in zip(new, placements(self._sketches, np.array(new)).tolist(), strict=True)
        ]
        self._bar.total = self._bar.n + len(calls)
        for pair, (first, second, _), match in zip(new, calls, run_in_workers(compare, calls), strict=True):
            self._bar.update()
            if isinstance(match, Problem):
                warn(f"the pair {first.image} and {second.image}", match.reason)
            else:
                self._known[pair] = match
