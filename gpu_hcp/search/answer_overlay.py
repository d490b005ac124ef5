"""Applies the user's answers to an index's tags as they are read. The stored rows never include the answers."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpu_hcp.index.answers import Answer, AnswerMatcher
from gpu_hcp.index.columns import GROUP_OF, TAGS, Column, Ragged, Rows, joined
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS, Verdict, all_tags
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import RULED_OUT


class _Overrides(NamedTuple):
    """The replacement tags for the rows of one segment that have answers."""

    rows: np.ndarray
    """The numbers of those rows in the segment, in order."""
    tags: Rows
    """Their tags with the answers applied, their verdicts, and their ``floor``, which bounds the scores not stored."""


class AnswerOverlay:
    """Overrides stored tags with the user's yes and no answers.

    ``model`` must list every concept that has a yes answer. Answers about any other name have no effect.
    """

    def __init__(self, answers: Sequence[Answer], model: Model) -> None:
        self.answers, self._model = answers, model
        self._columns = {concept: column for column, concept in enumerate(model.concepts)} if answers else {}
        self._concept_type = np.min_scalar_type(len(model.concepts) - 1)
        self.matches = cache(AnswerMatcher(answers).in_segment)
        """Maps a segment to its rows that have answers, each with those answers' positions in ``answers``."""
        self._overrides, self._verdicts = cache(self._make_overrides), cache(self._find_verdicts)

    def changes(self, names: Iterable[str]) -> bool:
        """Return whether the answers can change any of the named columns."""
        return bool(self.answers) and any(GROUP_OF[name] == TAGS for name in names)

    def applied(self, segment: Segment, numbers: np.ndarray, rows: Rows) -> Rows:
        """Return ``rows``, which are the segment's rows ``numbers``, with the answers applied."""
        stored, rows = rows, self._widened(rows)
        if (overrides := self._overrides(segment)) is None:
            return rows
        positions = np.searchsorted(overrides.rows, numbers).clip(max=len(overrides.rows) - 1)
        if not (answered := overrides.rows[positions] == numbers).any():
            return rows
        empty = Ragged(np.zeros(len(rows), np.uint32), np.empty(0, np.int8))
        unchanged: dict[str, Column] = {"verdict_concept": empty, "verdict": empty}
        if "score" in rows:
            unchanged |= {name: rows.columns[name] for name in TAG_COLUMNS if name in rows}
            unchanged["floor"] = stored.score[:, -1]
        order = np.where(answered, len(rows) + positions, np.arange(len(rows)))
        merged = {name: joined([column, overrides.tags.columns[name]])[order] for name, column in unchanged.items()}
        return rows | Rows(merged)

    def _find_verdicts(self, numbers: tuple[int, ...]) -> dict[int, Verdict]:
        """Return a verdict for each concept that one photo's answers affect. Where two disagree, the later counts.

        A yes implies the broader concepts, and a no rules out the narrower ones. ``numbers`` are positions in
        ``answers``.
        """
        verdicts: dict[int, Verdict] = {}
        for answer in (self.answers[number] for number in numbers):
            if answer.yes is None or (column := self._columns.get(answer.concept)) is None:
                continue
            if answer.yes:
                for parent in self._model.hierarchy.broader(column):
                    verdicts[parent] = max(verdicts.get(parent, Verdict.NO), Verdict.IMPLIED)
                verdicts[column] = Verdict.YES
            else:
                verdicts |= dict.fromkeys([column, *self._model.hierarchy.narrower(column)], Verdict.NO)
        return verdicts

    def _make_overrides(self, segment: Segment) -> _Overrides | None:
        """Compute the segment's replacement tags, or None if no intact row has an answer that applies."""
        by_row = {
            row: row_verdicts
            for row, numbers in self.matches(segment).items()
            if (row_verdicts := self._verdicts(numbers))
        }
        if not by_row or not len(rows := segment.intact_rows(TAG_COLUMNS, np.array(list(by_row)))):
            return None
        per_row = [by_row[row] for row in rows.tolist()]
        lengths = np.array(list(map(len, per_row)), np.uint32)
        concepts = Ragged(lengths, np.array([concept for row in per_row for concept in row], np.int32))
        verdicts = Ragged(lengths, np.array([verdict for row in per_row for verdict in row.values()], np.int8))
        stored = segment.read(TAG_COLUMNS, rows)
        tags = self._overruled(self._widened(stored), concepts, verdicts)
        floor = np.maximum(stored.score[:, -1], tags.score[:, -1])
        return _Overrides(rows, tags | Rows({"floor": floor, "verdict_concept": concepts, "verdict": verdicts}))

    def _overruled(self, stored: Rows, answered: Ragged, verdicts: Ragged) -> Rows:
        """Put the verdicts' scores in place of the stored ones, and sort each row again."""
        count, width, thresholds = len(stored), stored.concept.shape[1], self._model.thresholds
        owners, concepts, scores = all_tags(stored)
        stays = ~np.isin(owners * len(thresholds) + concepts, answered.owners() * len(thresholds) + answered.values)
        owners, concepts = np.append(owners[stays], answered.owners()), np.append(concepts[stays], answered.values)
        scores = np.append(scores[stays], np.where(verdicts.values == Verdict.NO, RULED_OUT, np.float32(1)))
        priority = np.append(np.zeros(stays.sum(), np.int8), verdicts.values)
        order = np.lexsort((-priority, -scores, owners))
        owners, concepts, scores = owners[order], concepts[order].astype(self._concept_type), scores[order]
        best = np.arange(len(owners)) - np.searchsorted(owners, owners) < width
        more = ~best & (scores >= thresholds[concepts])
        lengths = np.bincount(owners[more], minlength=count).astype(np.uint32)
        return Rows(
            {
                "concept": concepts[best].reshape(count, width),
                "score": scores[best].reshape(count, width),
                "more_concept": Ragged(lengths, concepts[more]),
                "more_score": Ragged(lengths, scores[more]),
            }
        )

    def _widened(self, rows: Rows) -> Rows:
        """Add score slots for the concepts that only answers name, if the model has fewer than a row can store."""
        width = min(KEPT_SCORES, len(self._model.concepts))
        if "score" not in rows or rows.score.shape[1] == width:
            return rows
        added = np.tile(np.arange(rows.score.shape[1], width, dtype=self._concept_type), (len(rows), 1))
        scores = np.hstack([rows.score, np.full(added.shape, RULED_OUT)])
        return rows | Rows({"concept": np.hstack([rows.concept, added]), "score": scores})
