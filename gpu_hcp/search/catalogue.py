"""A read-only view of the photos in one commit, which search reads column by column."""

import os
import resource
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import starmap

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.core.transport import Signatures
from gpu_hcp.core.transport.signatures import signatures_of_best
from gpu_hcp.index.answers import HASH_COLUMNS, Answer
from gpu_hcp.index.column_file import as_slice
from gpu_hcp.index.columns import EMBEDDINGS, PLACE, Rows, prefix_of
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.schema import FIELD_COLUMNS, RowFields, field_values
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.tags import BEST_COLUMNS, KEPT_SCORES, TAG_COLUMNS
from gpu_hcp.search.answer_overlay import AnswerOverlay
from gpu_hcp.search.distances import BY_EMBEDDINGS, cosine_distances
from gpu_hcp_kernels.threads import run_sliced

_DESCRIPTIVE_COLUMNS = *FIELD_COLUMNS, *BEST_COLUMNS
_KEPT_OPEN = 64
"""The number of segments that stay memory-mapped, each of which holds two file descriptors.

Mapping a segment takes longer than describing a match.
"""
_OPEN_FILES_PER_KEPT_COLUMN = 8
"""A column that stays mapped holds a file descriptor, so they may take only this part of the process's limit."""
_FEW_PATHS = 8
"""For up to this many paths, searching a segment's raw bytes is quicker than splitting them into paths."""
_SPAN_ROWS = 4096
"""Selected rows are read in spans of at most this many, which bounds how much is mapped and copied at once."""
Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes a segment's whole column and some ascending rows of it, and returns a result for each of those rows."""


class Catalogue:
    """The photo rows of a snapshot, numbered as they are in the snapshot.

    Only the signatures are kept in memory. Rows that have been removed or replaced, or are found to be damaged, are not
    ``usable``. With an ``overlay``, all tags that it returns have the user's answers applied.
    """

    def __init__(self, snapshot: Snapshot, concepts: int, overlay: AnswerOverlay | None = None) -> None:
        self.snapshot, self._overlay = snapshot.of_photos(), overlay
        self.width = min(KEPT_SCORES, concepts)
        """The number of best scores that every row stores."""
        alive = [segment.entry.alive() for segment in self.snapshot.segments]
        self._alive = np.concatenate([np.empty(0, bool), *alive])
        self._mapped = lru_cache(_KEPT_OPEN)(_map_segment)
        self.searches = 0
        """How many searches it has answered. From the second on, the columns that ``measure`` reads stay mapped."""
        self._kept_columns: dict[tuple[Segment, str], np.ndarray] = {}

    def __len__(self) -> int:
        return self.snapshot.size

    @property
    def usable(self) -> np.ndarray:
        """bool [rows]: which rows are live, and not known to be damaged."""
        self._alive[self.snapshot.lost()] = False
        return self._alive

    @cached_property
    def embedded(self) -> np.ndarray:
        """bool [rows]: which rows have an embedding."""
        entries = [segment.entry for segment in self.snapshot.segments]
        return np.repeat(
            np.array([EMBEDDINGS in entry.files for entry in entries], bool), [entry.rows for entry in entries]
        )

    def comparable(self, metric: str, allowed: np.ndarray | None) -> np.ndarray | None:
        """Return a mask of the ``allowed`` rows that are usable and have what the metric needs, or None if all do."""
        empty = np.empty(0, int) if metric in ("cosine", "regions") else self.signatures.unusable
        chosen = self.usable.copy() if allowed is None else allowed & self.usable
        chosen[empty] = False
        if metric in BY_EMBEDDINGS:
            chosen &= self.embedded
        return None if chosen.all() else chosen

    @cached_property
    def signatures(self) -> Signatures:
        """Every row's signature: its best scores, as a sparse distribution over concepts."""
        ids, mass = (np.zeros((len(self), KEPT_SCORES), dtype) for dtype in (np.int32, np.float32))

        def fill(numbers: np.ndarray | slice, rows: Rows) -> None:
            part = signatures_of_best(rows.concept, rows.score)
            ids[numbers], mass[numbers] = part.ids, part.mass

        self.read_all(BEST_COLUMNS, fill)
        return Signatures(ids, mass)

    def cosine_distances(self, queries: np.ndarray, device: str, allowed: np.ndarray | None = None) -> np.ndarray:
        """Return the cosine distances from ``queries`` [q, d] to every row, float32 [q, rows].

        A row with no embedding gets 2, and one that is not ``allowed`` may get 2.
        """
        distances = np.full((len(queries), len(self)), 2, np.float32)

        def fill(numbers: np.ndarray | slice, rows: Rows) -> None:
            distances[:, numbers] = cosine_distances(queries, rows.embedding, device)

        with one_blas_thread():
            self.read_all(["embedding"], fill, allowed)
        return distances

    def name_ranks(self, numbers: np.ndarray) -> np.ndarray:
        """Return each of those rows' rank by absolute path, which is how ties are broken."""
        names = np.empty(len(numbers), object)
        for segment, rows, positions in self.snapshot.by_segment(numbers):
            names[positions] = self._read_descriptive(segment, rows, PLACE).images()
        return np.argsort(sorted(range(len(names)), key=names.tolist().__getitem__))

    def describe(self, numbers: np.ndarray) -> tuple[list[RowFields], np.ndarray, np.ndarray]:
        """Return those rows' fields, and their best concepts and scores, each [rows, width]."""
        fields: dict[int, RowFields] = {}
        concepts, scores = (np.empty((len(numbers), self.width), dtype) for dtype in (np.intp, np.float32))
        for segment, segment_rows, positions in self.snapshot.by_segment(numbers):
            rows = self._read_descriptive(segment, segment_rows, _DESCRIPTIVE_COLUMNS)
            fields.update(zip(positions.tolist(), starmap(RowFields, field_values(rows)), strict=True))
            # During a merge or a rescore, rows can still hold the taught concepts that this catalogue does not count.
            concepts[positions], scores[positions] = rows.concept[:, : self.width], rows.score[:, : self.width]
        return [fields[position] for position in range(len(numbers))], concepts, scores

    def rows_at(self, images: Collection[str]) -> dict[str, int]:
        """Return the usable row of each of those absolute paths or names that the index has."""

        @cache
        def paths_below(root: str | None) -> set[bytes]:
            prefix = prefix_of(root)
            return {os.fsencode(image[len(prefix) :]) for image in images if image.startswith(prefix)}

        def paths_in(segment: Segment) -> set[bytes]:
            return set().union(*map(paths_below, segment.entry.roots))

        row_of: dict[str, int] = {}

        def look_in(segment: Segment, start: int) -> None:
            if len(intact := segment.intact_rows(PLACE)):
                rows = segment.read(PLACE, intact)
                paths = rows.path.values.tobytes().split(b"\0")
                if matched := paths_in(segment).intersection(paths):
                    chosen = np.flatnonzero([path in matched for path in paths])
                    found = zip(rows[chosen].images(), (start + intact[chosen]).tolist(), strict=True)
                    row_of.update((image, number) for image, number in found if image in images)

        passed_over = []
        for segment, start in self.snapshot.of_kind(Kind.PHOTOS):
            if len(row_of) == len(images):
                break
            if len(wanted := paths_in(segment)) > _FEW_PATHS or segment.may_hold(wanted):
                look_in(segment, start)
            else:
                passed_over.append(segment)
        # A path that was not found may lie in a damaged block, which the user must then hear of.
        for segment in passed_over if len(row_of) < len(images) else ():
            segment.intact_rows(PLACE)
        return row_of

    @property
    def answers(self) -> Sequence[Answer]:
        """The user's answers, oldest first. Those taken back are included."""
        return self._overlay.answers if self._overlay else ()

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
        answers, by_row = self.answers, [dict[str, bool]() for _ in rows]
        for segment, segment_rows, positions in self.snapshot.by_segment(rows):
            matches = self._overlay.matches(segment) if self._overlay else {}
            for row, position in zip(segment_rows.tolist(), positions.tolist(), strict=True):
                latest = {answers[number].concept: answers[number].yes for number in matches.get(row, ())}
                by_row[position] = {concept: yes for concept, yes in latest.items() if yes is not None}
        return by_row

    def rows_with(self, hashes: Collection[bytes], column: str = "content_hash") -> dict[bytes, int]:
        """Return a usable row for each of those hashes that the index has in ``column``.

        The result may also hold other hashes that start with the same eight bytes.
        """
        prefixes, row_of = np.frombuffer(b"".join(digest[:8] for digest in hashes), np.uint64), {}
        for numbers, rows in self.snapshot.scan([column], Kind.PHOTOS) if hashes else ():
            if column in rows:
                stored = np.ascontiguousarray(rows.columns[column])
                for row in np.flatnonzero(np.isin(stored.view(np.uint64)[:, 0], prefixes)).tolist():
                    row_of[stored[row].tobytes()] = int(numbers[row])
        return row_of

    def scan(self, names: Iterable[str], chosen: np.ndarray) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yield the row numbers and named columns of the intact rows in the mask ``chosen``, in order and in chunks."""
        for segment, start, span in self._parts(chosen):
            if len(rows := self._intact(segment, names, span)):
                yield start + rows, self._with_answers(segment, rows, segment.read(names, rows))

    def read_all(
        self, names: Iterable[str], use: Callable[[np.ndarray | slice, Rows], None], chosen: np.ndarray | None = None
    ) -> None:
        """Call ``use(row numbers, columns)`` from several threads, on chunks that cover every intact ``chosen`` row.

        If most of a segment's rows are chosen, its other rows are passed too, as leaving them out takes a copy. Patch
        codes are too large for that, and are read for the chosen rows only. Segments that lack the columns are skipped.
        """
        whole_above = 1.0 if "code" in names else 0.5
        parts = [part for part in self._parts(chosen, whole_above) if part[0].has(names)]

        def read(first: int, end: int) -> None:
            for segment, start, span in parts[first:end]:
                wanted = np.arange(segment.entry.rows) if span is None else span
                if len(rows := self._intact(segment, names, wanted)):
                    use(as_slice(start + rows), self._with_answers(segment, rows, segment.read(names, rows)))

        run_sliced(read, len(parts))

    def verify(self, name: str) -> None:
        """Verify the checksums of a column, which its first reader would otherwise have to do."""
        for segment in self.snapshot.segments:
            segment.intact_rows([name], np.arange(segment.entry.rows))

    def measure(self, name: str, chosen: np.ndarray | None, function: Measure, results: np.ndarray) -> None:
        """Put ``function``'s results for the intact rows of the mask ``chosen`` into those rows of ``results``.

        It is called from several threads, once for each segment that has the plain column ``name``.
        """
        segments = self.snapshot.of_kind(Kind.PHOTOS)

        def measure_segments(first: int, end: int) -> None:
            for segment, start in segments[first:end]:
                count = segment.entry.rows
                rows = np.arange(count) if chosen is None else np.flatnonzero(chosen[start : start + count])
                if len(rows) and segment.has([name]) and len(rows := segment.intact_rows([name], rows)):
                    results[as_slice(start + rows)] = function(self._whole_column(segment, name), rows)

        run_sliced(measure_segments, len(segments))

    def measure_rows(self, name: str, numbers: np.ndarray, function: Measure) -> np.ndarray:
        """Return what ``measure`` gives those rows, as one float32 each. A damaged row gets infinity."""
        chosen, results = np.zeros(len(self), bool), np.empty(len(self), np.float32)
        chosen[numbers], results[numbers] = True, np.inf
        self.measure(name, chosen, function, results)
        return results[numbers]

    def _whole_column(self, segment: Segment, name: str) -> np.ndarray:
        """Return a column as a view of its file. Mapping the pages anew would take as long as reading them."""
        if (column := self._kept_columns.get((segment, name))) is None:
            column = segment.whole_column(name)
            open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            if self.searches and len(self._kept_columns) < open_files // _OPEN_FILES_PER_KEPT_COLUMN:
                self._kept_columns[segment, name] = column
        return column

    def _parts(
        self, chosen: np.ndarray | None, whole_above: float = 1.0
    ) -> Iterator[tuple[Segment, int, np.ndarray | None]]:
        """Yield (segment, its first row's number, chosen rows in it), span by span.

        If more than the fraction ``whole_above`` of a segment is chosen, it is yielded once, with None for the rows.
        """
        for segment, start in self.snapshot.of_kind(Kind.PHOTOS):
            if chosen is None or (mask := chosen[start : start + segment.entry.rows]).mean() > whole_above:
                yield segment, start, None
                continue
            rows = np.flatnonzero(mask)
            spans = np.split(rows, np.flatnonzero(np.diff(rows // _SPAN_ROWS)) + 1) if len(rows) else ()
            yield from ((segment, start, span) for span in spans)

    def _read_descriptive(self, segment: Segment, rows: np.ndarray, names: Iterable[str]) -> Rows:
        """Read a few rows' descriptive columns, through the cache of mapped segments."""
        whole = self._mapped(segment)
        if whole is None:
            return self._with_answers(segment, rows, segment.read(names, rows))
        stored = Rows({name: whole.columns[name][rows] for name in names if name in whole}, whole.roots)
        return self._with_answers(segment, rows, stored)

    def _intact(self, segment: Segment, names: Iterable[str], rows: np.ndarray | None) -> np.ndarray:
        """Return those of ``rows`` that are intact in the named columns.

        A row's tags do not count as intact if damage hides whether an answer overrules them.
        """
        if self._overlay and self._overlay.changes(names):
            names = [*names, *HASH_COLUMNS, *TAG_COLUMNS]
        return segment.intact_rows(names, rows)

    def _with_answers(self, segment: Segment, numbers: np.ndarray, rows: Rows) -> Rows:
        """Apply the user's answers to the rows, if they affect these columns."""
        if self._overlay and self._overlay.changes(rows.columns):
            return self._overlay.applied(segment, numbers, rows)
        return rows


def _map_segment(segment: Segment) -> Rows | None:
    """Map the descriptive columns of a whole segment, or return None if any of their blocks is damaged."""
    every = np.arange(segment.entry.rows)
    if len(segment.intact_rows(_DESCRIPTIVE_COLUMNS, every)) != len(every):
        return None
    return segment.read(_DESCRIPTIVE_COLUMNS, every)
