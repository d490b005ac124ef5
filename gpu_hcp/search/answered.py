"""Applies the user's answers to an index's tags as they are read. The stored rows never hold them."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from gpu_hcp.index.answer_matching import AnswerMatcher
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.columns import GROUP_OF, TAGS, Column, Ragged, Rows, joined
from gpu_hcp.index.segment import Segment
from gpu_hcp.index.tags import KEPT_SCORES, TAG_COLUMNS, Verdict, all_tags
from gpu_hcp.model.choice import RULED_OUT
from gpu_hcp.model.model import Model


class _Patch(NamedTuple):
    rows: np.ndarray
    """A segment's rows that have answers, in order."""
    tags: Rows
    """Their tags with the answers applied, their ``floor``, and their verdicts."""


class AnswerOverlay:
    """``model`` lists every concept that has a yes answer. Answers about any other name have no effect."""

    def __init__(self, answers: Sequence[Answer], model: Model) -> None:
        self.answers, self._model = answers, model
        self._columns = {concept: column for column, concept in enumerate(model.concepts)} if answers else {}
        self._concept_type = np.min_scalar_type(len(model.concepts) - 1)
        self.matches = cache(AnswerMatcher(answers).in_segment)
        """From a segment to its rows that have answers, with those answers' positions in ``answers``."""
        self._patch, self._verdicts = cache(self._make_patch), cache(self._find_verdicts)

    def changes(self, names: Iterable[str]) -> bool:
        """Tell whether answers can change any of those columns."""
        return bool(self.answers) and any(GROUP_OF[name] == TAGS for name in names)

    def applied(self, segment: Segment, numbers: np.ndarray, rows: Rows) -> Rows:
        """Return ``rows``, which are the segment's rows ``numbers``, as the answers leave them."""
        stored, rows = rows, self._widened(rows)
        if (patch := self._patch(segment)) is None:
            return rows
        places = np.searchsorted(patch.rows, numbers).clip(max=len(patch.rows) - 1)
        if not (answered := patch.rows[places] == numbers).any():
            return rows
        nothing = Ragged(np.zeros(len(rows), np.uint32), np.empty(0, np.int8))
        plain: dict[str, Column] = {"verdict_concept": nothing, "verdict": nothing}
        if "score" in rows:
            plain |= {name: rows.columns[name] for name in TAG_COLUMNS if name in rows} | {"floor": stored.score[:, -1]}
        order = np.where(answered, len(rows) + places, np.arange(len(rows)))
        return rows | Rows({name: joined([column, patch.tags.columns[name]])[order] for name, column in plain.items()})

    def _find_verdicts(self, numbers: tuple[int, ...]) -> dict[int, Verdict]:
        """Work out what a photo's answers say about each concept. Where two disagree, the later counts."""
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

    def _make_patch(self, segment: Segment) -> _Patch | None:
        by_row = {row: found for row, numbers in self.matches(segment).items() if (found := self._verdicts(numbers))}
        if not by_row or not len(rows := segment.sound(TAG_COLUMNS, np.array(list(by_row)))):
            return None
        own = [by_row[row] for row in rows.tolist()]
        lengths = np.array(list(map(len, own)), np.uint32)
        concepts = Ragged(lengths, np.array([concept for each in own for concept in each], np.int32))
        verdicts = Ragged(lengths, np.array([verdict for each in own for verdict in each.values()], np.int8))
        stored = segment.read(TAG_COLUMNS, rows)
        tags = self._overruled(self._widened(stored), concepts, verdicts)
        floor = np.maximum(stored.score[:, -1], tags.score[:, -1])
        return _Patch(rows, tags | Rows({"floor": floor, "verdict_concept": concepts, "verdict": verdicts}))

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
        """Make room for the names that only answers know, in an index of fewer concepts than a row keeps."""
        width = min(KEPT_SCORES, len(self._model.concepts))
        if "score" not in rows or rows.score.shape[1] == width:
            return rows
        added = np.tile(np.arange(rows.score.shape[1], width, dtype=self._concept_type), (len(rows), 1))
        scores = np.hstack([rows.score, np.full(added.shape, RULED_OUT)])
        return rows | Rows({"concept": np.hstack([rows.concept, added]), "score": scores})
