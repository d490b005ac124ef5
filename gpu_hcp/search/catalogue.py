"""The photos of one commit as a search sees them: numbered as the snapshot's are, and read a column at a time."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property, lru_cache

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.core.transport import Signatures
from gpu_hcp.core.transport.signatures import signatures_of_best
from gpu_hcp.index.answer_matching import HASH_COLUMNS
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.column_file import as_slice
from gpu_hcp.index.columns import EMBEDDINGS, PLACE, Rows, prefix_of
from gpu_hcp.index.facts import FACT_COLUMNS, Facts, facts_in
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import BEST_COLUMNS, KEPT_SCORES, TAG_COLUMNS
from gpu_hcp.search.answered import AnswerOverlay
from gpu_hcp.search.distances import BY_EMBEDDINGS, cosine_distances
from gpu_hcp_kernels.threads import run_sliced

_DESCRIBED = *FACT_COLUMNS, *BEST_COLUMNS
_KEPT_OPEN = 64
"""Segments whose files stay mapped, as mapping one takes longer than describing a match. Each holds two descriptors."""
_FEW_PATHS = 8
"""Searching a segment's bytes for so many paths is quicker than splitting them."""
_SPAN_ROWS = 4096
"""Chosen rows are read within so many at once, which bounds what is mapped and copied."""


class Catalogue:
    """Only the signatures are kept in memory. Rows that are dead, or found damaged, are not ``usable``.

    With an ``overlay``, all tags that it gives have the user's answers applied.
    """

    def __init__(self, snapshot: Snapshot, concepts: int, overlay: AnswerOverlay | None = None) -> None:
        self.snapshot, self._overlay = snapshot.of_photos(), overlay
        self.width = min(KEPT_SCORES, concepts)
        """How many of its best scores every row has."""
        self._alive = np.concatenate([np.empty(0, bool), *(each.entry.alive() for each in self.snapshot.segments)])
        self._mapped = lru_cache(_KEPT_OPEN)(_whole)

    def __len__(self) -> int:
        return self.snapshot.size

    @property
    def usable(self) -> np.ndarray:
        """bool [rows]."""
        self._alive[self.snapshot.lost()] = False
        return self._alive

    @cached_property
    def embedded(self) -> np.ndarray:
        """bool [rows]: which have an embedding."""
        entries = [segment.entry for segment in self.snapshot.segments]
        return np.repeat(
            np.array([EMBEDDINGS in each.files for each in entries], bool), [each.rows for each in entries]
        )

    def comparable(self, metric: str, allowed: np.ndarray | None) -> np.ndarray | None:
        """Of the rows allowed, the usable ones that have what the metric compares; None if that is all."""
        empty = np.empty(0, int) if metric in ("cosine", "regions") else self.signatures.unusable
        chosen = self.usable.copy() if allowed is None else allowed & self.usable
        chosen[empty] = False
        if metric in BY_EMBEDDINGS:
            chosen &= self.embedded
        return None if chosen.all() else chosen

    @cached_property
    def signatures(self) -> Signatures:
        ids, mass = (np.zeros((len(self), KEPT_SCORES), kind) for kind in (np.int32, np.float32))

        def fill(at: np.ndarray | slice, rows: Rows) -> None:
            part = signatures_of_best(rows.concept, rows.score)
            ids[at], mass[at] = part.ids, part.mass

        self.read_all(BEST_COLUMNS, fill)
        return Signatures(ids, mass)

    def cosine_distances(self, queries: np.ndarray, device: str, allowed: np.ndarray | None = None) -> np.ndarray:
        """float32 [queries, rows]; 2 for a row with no embedding, and perhaps for one that is not ``allowed``."""
        distances = np.full((len(queries), len(self)), 2, np.float32)

        def fill(at: np.ndarray | slice, rows: Rows) -> None:
            distances[:, at] = cosine_distances(queries, rows.embedding, device)

        with one_blas_thread():
            self.read_all(["embedding"], fill, allowed)
        return distances

    def name_ranks(self, numbers: np.ndarray) -> np.ndarray:
        """Puts rows in the order of their absolute paths."""
        names = np.empty(len(numbers), object)
        for segment, rows, places in self.snapshot.by_segment(numbers):
            names[places] = self._described(segment, rows, PLACE).images()
        return np.argsort(sorted(range(len(names)), key=names.tolist().__getitem__))

    def describe(self, numbers: np.ndarray) -> tuple[list[Facts], np.ndarray, np.ndarray]:
        """The rows' facts, and their best concepts and scores [rows, width]."""
        facts: dict[int, Facts] = {}
        concepts, scores = (np.empty((len(numbers), self.width), kind) for kind in (np.intp, np.float32))
        for segment, own, places in self.snapshot.by_segment(numbers):
            rows = self._described(segment, own, _DESCRIBED)
            facts.update(zip(places.tolist(), facts_in(rows), strict=True))
            concepts[places], scores[places] = rows.concept, rows.score
        return [facts[place] for place in range(len(numbers))], concepts, scores

    def rows_at(self, images: Collection[str]) -> dict[str, int]:
        """The usable rows that have these absolute paths, or these names."""

        @cache
        def paths_below(root: str | None) -> set[bytes]:
            prefix = prefix_of(root)
            return {os.fsencode(image[len(prefix) :]) for image in images if image.startswith(prefix)}

        found: dict[str, int] = {}
        for numbers, rows in self.snapshot.scan(PLACE, Kind.PHOTOS) if images else ():
            stored, wanted = rows.path.values.tobytes(), set().union(*map(paths_below, rows.roots))
            if len(wanted) <= _FEW_PATHS and not any(path + b"\0" in stored for path in wanted):
                continue
            paths = stored.split(b"\0")
            if met := wanted.intersection(paths):
                chosen = np.flatnonzero([path in met for path in paths])
                found |= dict(zip(rows[chosen].images(), numbers[chosen].tolist(), strict=True))
        return {image: number for image, number in found.items() if image in images}

    def answered_rows(self) -> dict[int, list[Answer]]:
        """Return the rows that have answers, each with its answers, oldest first. Those taken back are included."""
        if self._overlay is None:
            return {}
        answers = self._overlay.answers
        return {
            start + row: [answers[number] for number in numbers]
            for segment, start in self.snapshot.of_kind(Kind.PHOTOS)
            for row, numbers in self._overlay.matches(segment).items()
        }

    def answers_at(self, rows: np.ndarray) -> list[dict[str, bool]]:
        """Return the user's answers about each of those rows, from concept to yes or no."""
        answered = self.answered_rows()
        latest = ({answer.concept: answer.yes for answer in answered.get(row, ())} for row in rows.tolist())
        return [{concept: yes for concept, yes in each.items() if yes is not None} for each in latest]

    def rows_with(self, hashes: Collection[bytes], column: str = "content_hash") -> dict[bytes, int]:
        """A usable row for each of those hashes that the index has."""
        starts, found = np.frombuffer(b"".join(each[:8] for each in hashes), np.uint64), {}
        for numbers, rows in self.snapshot.scan([column], Kind.PHOTOS) if hashes else ():
            if column in rows:
                stored = np.ascontiguousarray(rows.columns[column])
                for row in np.flatnonzero(np.isin(stored.view(np.uint64)[:, 0], starts)).tolist():
                    found[stored[row].tobytes()] = int(numbers[row])
        return found

    def scan(self, names: Iterable[str], chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        """The numbers and columns of the ``chosen`` rows that are sound, in order, some at a time."""
        for segment, start, some in self._parts(chosen):
            if len(rows := self._sound(segment, names, some)):
                yield start + rows, self._answered(segment, rows, segment.read(names, rows))

    def read_all(
        self, names: Iterable[str], use: Callable[[np.ndarray | slice, Rows], None], chosen: np.ndarray | None = None
    ) -> None:
        """Calls ``use`` on all cores with every sound row that is ``chosen``.

        Where most of a segment's are, the others come too, as skipping them takes a copy. Codes are too large for that.
        """
        parts = [part for part in self._parts(chosen, share=1.0 if "code" in names else 0.5) if part[0].has(names)]

        def read(first: int, end: int) -> None:
            for segment, start, some in parts[first:end]:
                if len(rows := self._sound(segment, names, np.arange(segment.entry.rows) if some is None else some)):
                    use(as_slice(start + rows), self._answered(segment, rows, segment.read(names, rows)))

        run_sliced(read, len(parts))

    def _parts(self, chosen: np.ndarray | None, share: float = 1.0) -> Iterator[tuple[Segment, int, np.ndarray | None]]:
        """A segment with more than ``share`` of its rows chosen comes whole, as None."""
        for segment, start in self.snapshot.of_kind(Kind.PHOTOS):
            if chosen is None or (own := chosen[start : start + segment.entry.rows]).mean() > share:
                yield segment, start, None
                continue
            rows = np.flatnonzero(own)
            spans = np.split(rows, np.flatnonzero(np.diff(rows // _SPAN_ROWS)) + 1) if len(rows) else ()
            yield from ((segment, start, span) for span in spans)

    def _described(self, segment: Segment, rows: np.ndarray, names: Iterable[str]) -> Rows:
        whole = self._mapped(segment)
        if whole is None:
            return self._answered(segment, rows, segment.read(names, rows))
        stored = Rows({name: whole.columns[name][rows] for name in names if name in whole}, whole.roots)
        return self._answered(segment, rows, stored)

    def _sound(self, segment: Segment, names: Iterable[str], rows: np.ndarray | None) -> np.ndarray:
        """A row's tags are of no use if damage hides whether an answer overrules them."""
        if self._overlay and self._overlay.changes(names):
            names = [*names, *HASH_COLUMNS, *TAG_COLUMNS]
        return segment.sound(names, rows)

    def _answered(self, segment: Segment, numbers: np.ndarray, rows: Rows) -> Rows:
        if self._overlay and self._overlay.changes(rows.columns):
            return self._overlay.applied(segment, numbers, rows)
        return rows


def _whole(segment: Segment) -> Rows | None:
    """None if some block is damaged."""
    every = np.arange(segment.entry.rows)
    return segment.read(_DESCRIBED, every) if len(segment.sound(_DESCRIBED, every)) == len(every) else None
