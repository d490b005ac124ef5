"""The photos of one commit as a search sees them: numbered as the snapshot's are, and read a column at a time."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.core.transport import Signatures
from gpu_hcp.core.transport.signatures import signatures_of_best
from gpu_hcp.index.column_file import as_slice
from gpu_hcp.index.columns import EMBEDDINGS, PLACE, Rows
from gpu_hcp.index.facts import FACT_COLUMNS, Facts, facts_in
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import BEST_COLUMNS, KEPT_SCORES, TAG_COLUMNS, scores_for
from gpu_hcp.search.distances import cosine_distances
from gpu_hcp_kernels.threads import run_sliced

_DESCRIBED = *FACT_COLUMNS, *BEST_COLUMNS
_KEPT_OPEN = 64
"""Segments whose files stay mapped, as mapping one takes longer than describing a match. Each holds two descriptors."""


class Catalogue:
    """Only the signatures are kept in memory. Rows that are dead, or found damaged, are not ``usable``."""

    def __init__(self, snapshot: Snapshot, concepts: int) -> None:
        self._snapshot = snapshot.of_photos()
        self.width = min(KEPT_SCORES, concepts)
        """How many of its best scores every row has."""
        self._alive = np.concatenate([np.empty(0, bool), *(each.entry.alive() for each in self._snapshot.segments)])
        self._mapped = lru_cache(_KEPT_OPEN)(_whole)

    def __len__(self) -> int:
        return self._snapshot.size

    @property
    def usable(self) -> np.ndarray:
        """bool [rows]."""
        self._alive[self._snapshot.lost()] = False
        return self._alive

    def comparable(self, metric: str, allowed: np.ndarray | None) -> np.ndarray | None:
        """Of the rows allowed, the usable ones that have what the metric compares; None if that is all."""
        empty = self.signatures.unusable if metric != "cosine" else np.empty(0, int)
        chosen = self.usable.copy() if allowed is None else allowed & self.usable
        chosen[empty] = False
        for segment, start in self._snapshot.of_kind(Kind.PHOTOS) if metric in ("cosine", "fused") else ():
            chosen[start : start + segment.entry.rows] &= EMBEDDINGS in segment.entry.files
        return None if chosen.all() else chosen

    @cached_property
    def signatures(self) -> Signatures:
        ids, mass = (np.zeros((len(self), KEPT_SCORES), kind) for kind in (np.int32, np.float32))

        def fill(at: np.ndarray | slice, rows: Rows) -> None:
            part = signatures_of_best(rows.concept, rows.score)
            ids[at], mass[at] = part.ids, part.mass

        self._read_all(BEST_COLUMNS, fill)
        return Signatures(ids, mass)

    @cached_property
    def floors(self) -> np.ndarray:
        """float32 [rows]: no score that is left out of a row is higher."""
        floors = np.zeros(len(self), np.float32)
        self._read_all(["score"], lambda at, rows: floors.__setitem__(at, rows.score[:, -1]))
        return floors

    def scores_for(self, concept: int) -> np.ndarray:
        """float32 [rows]; -1 where the score is not stored."""
        scores = np.full(len(self), -1, np.float32)
        self._read_all(TAG_COLUMNS, lambda at, rows: scores.__setitem__(at, scores_for(rows, concept)))
        return scores

    def cosine_distances(self, queries: np.ndarray, device: str) -> np.ndarray:
        """float32 [queries, rows]; 2 for a row with no embedding."""
        distances = np.full((len(queries), len(self)), 2, np.float32)

        def fill(at: np.ndarray | slice, rows: Rows) -> None:
            distances[:, at] = cosine_distances(queries, rows.embedding, device)

        with one_blas_thread():
            self._read_all(["embedding"], fill)
        return distances

    def name_ranks(self, numbers: np.ndarray) -> np.ndarray:
        """Puts rows in the order of their absolute paths."""
        names = np.empty(len(numbers), object)
        for segment, rows, places in self._snapshot.by_segment(numbers):
            names[places] = self._described(segment, rows, PLACE).images()
        return np.argsort(sorted(range(len(names)), key=names.tolist().__getitem__))

    def describe(self, numbers: np.ndarray) -> tuple[list[Facts], np.ndarray, np.ndarray]:
        """The rows' facts, and their best concepts and scores [rows, width]."""
        facts: dict[int, Facts] = {}
        concepts, scores = (np.empty((len(numbers), self.width), kind) for kind in (np.intp, np.float32))
        for segment, own, places in self._snapshot.by_segment(numbers):
            rows = self._described(segment, own, _DESCRIBED)
            facts.update(zip(places.tolist(), facts_in(rows), strict=True))
            concepts[places], scores[places] = rows.concept, rows.score
        return [facts[place] for place in range(len(numbers))], concepts, scores

    def _described(self, segment: Segment, rows: np.ndarray, names: Iterable[str]) -> Rows:
        whole = self._mapped(segment)
        if whole is None:
            return segment.read(names, rows)
        return Rows({name: whole.columns[name][rows] for name in names if name in whole}, whole.roots)

    def _read_all(self, names: Iterable[str], use: Callable[[np.ndarray | slice, Rows], None]) -> None:
        """Calls ``use`` on all cores with every sound row. Dead ones come too, as skipping them takes a copy."""
        segments = [pair for pair in self._snapshot.of_kind(Kind.PHOTOS) if pair[0].has(names)]

        def read(first: int, end: int) -> None:
            for segment, start in segments[first:end]:
                if len(rows := segment.sound(names, np.arange(segment.entry.rows))):
                    use(as_slice(start + rows), segment.read(names, rows))

        run_sliced(read, len(segments))


def _whole(segment: Segment) -> Rows | None:
    """None if some block is damaged."""
    every = np.arange(segment.entry.rows)
    return segment.read(_DESCRIBED, every) if len(segment.sound(_DESCRIBED, every)) == len(every) else None
