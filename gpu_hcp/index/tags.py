"""Which of a photo's scores a row keeps: its 16 best, and every other that reaches its threshold.

Where concepts were taught, it also keeps all of their scores, and its tags as they would be without them.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from gpu_hcp.index.columns import NO_ROWS, Ragged, Rows
from gpu_hcp.methods.embedding.lessons import Seen
from gpu_hcp.model.choice import RULED_OUT
from gpu_hcp.model.hierarchy import Propagation
from gpu_hcp.model.model import Model
from gpu_hcp.model.ranking import Ranked
from gpu_hcp.model.taught import TaughtModel

KEPT_SCORES = 16
BEST_COLUMNS = "concept", "score"
TAG_COLUMNS = *BEST_COLUMNS, "more_concept", "more_score"
_UNTAUGHT = "untaught_"
TAUGHT_COLUMNS = "taught", *(_UNTAUGHT + name for name in TAG_COLUMNS)


class Verdict(IntEnum):
    """What a photo's answers say about one concept.

    Rows that are read with the answers applied may have the ragged columns ``verdict_concept`` and ``verdict``, and
    ``floor``, the most that a score which is not kept can be. Those columns are never stored.
    """

    NO = 0
    """The concept, or a broader one, has a no."""
    IMPLIED = 1
    """A narrower concept has a yes."""
    YES = 2


def verdicts_in(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every verdict's row, concept and value."""
    concepts, verdicts = rows.columns.get("verdict_concept"), rows.columns.get("verdict")
    if isinstance(concepts, Ragged) and isinstance(verdicts, Ragged):
        return concepts.owners(), concepts.values, verdicts.values
    return NO_ROWS, NO_ROWS, NO_ROWS


def tags_of(best: Ranked | None, thresholds: np.ndarray) -> Rows:
    """``best`` holds at least ``KEPT_SCORES`` concepts a photo."""
    assert best is not None
    concepts, scores, _ = best
    more = scores[:, KEPT_SCORES:] >= thresholds[concepts[:, KEPT_SCORES:]]
    lengths, kind = more.sum(1, dtype=np.uint32), np.min_scalar_type(len(thresholds) - 1)
    return Rows(
        {
            "concept": concepts[:, :KEPT_SCORES].astype(kind),
            "score": scores[:, :KEPT_SCORES].copy(),
            "more_concept": Ragged(lengths, concepts[:, KEPT_SCORES:][more].astype(kind)),
            "more_score": Ragged(lengths, scores[:, KEPT_SCORES:][more]),
        }
    )


def all_tags(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every kept score's row, concept and value: row after row, best first."""
    owners = np.concatenate([np.arange(len(rows)).repeat(rows.concept.shape[1]), rows.more_concept.owners()])
    order = np.argsort(owners, kind="stable")
    concepts, scores = np.append(rows.concept, rows.more_concept.values), np.append(rows.score, rows.more_score.values)
    return owners[order], concepts[order], scores[order]


def scores_for(rows: Rows, concept: int) -> np.ndarray:
    """float32 [rows]; -1 where the score is not kept."""
    scores = np.full(len(rows), -1, np.float32)
    best, more = np.flatnonzero(rows.concept == concept), np.flatnonzero(rows.more_concept.values == concept)
    scores[best // rows.concept.shape[1]] = rows.score.ravel()[best]
    if len(more):
        scores[np.searchsorted(rows.more_score.starts, more, side="right") - 1] = rows.more_score.values[more]
    return scores


def untaught_tags(rows: Rows) -> Rows:
    """The tags that the rows would have if nothing had been taught."""
    prefix = _UNTAUGHT * ("taught" in rows)
    return Rows({name: rows.columns[prefix + name] for name in TAG_COLUMNS})


def with_taught(untaught: Rows, taught: np.ndarray, columns: Sequence[int], propagation: Propagation) -> Rows:
    """The tags with the scores ``taught`` [rows, T] in those ``columns``, and both parts as they were."""
    if not columns:
        return untaught
    thresholds, added = propagation.thresholds, [*propagation.broader, *columns]
    count, width = untaught.concept.shape
    more, end = untaught.more_concept, width + int(untaught.more_concept.lengths.max(initial=0))
    concepts, scores = np.zeros((count, end + len(added)), np.int32), np.full((count, end + len(added)), -1, "f4")
    places = more.owners(), width + np.arange(len(more.values)) - more.starts[more.owners()]
    concepts[:, :width], concepts[places] = untaught.concept, more.values
    scores[:, :width], scores[places] = untaught.score, untaught.more_score.values
    scores[np.isin(concepts, added, kind="table")] = -1
    concepts[:, end:] = added
    if propagation.links:
        scores[:, end:] = _scores_of(untaught, added)
        scores = propagation.applied(concepts, scores, scores[:, -len(columns) :], taught)
    scores[:, -len(columns) :] = taught
    order = np.argsort(-scores, axis=1, kind="stable")[:, : len(thresholds)]
    best = Ranked(np.take_along_axis(concepts, order, 1), np.take_along_axis(scores, order, 1), None)
    parts = {_UNTAUGHT + name: untaught.columns[name] for name in TAG_COLUMNS}
    return tags_of(best, thresholds) | Rows(parts | {"taught": taught})


def taught_tags(rows: Rows, model: Model) -> Rows:
    """For rows with their embeddings and codes, and the tags of ``model.untaught``."""
    if not (isinstance(model, TaughtModel) and model.taught):
        return untaught_tags(rows)
    scores = model.taught_scores(seen_in(rows), _scores_of(rows, model.columns), rows.score[:, -1])
    return with_taught(untaught_tags(rows), scores, model.columns, model.propagation)


def _scores_of(rows: Rows, concepts: Sequence[int]) -> np.ndarray:
    return np.stack([scores_for(rows, concept) for concept in concepts], 1)


def seen_in(rows: Rows) -> Seen:
    return Seen(rows.embedding, rows.code if "code" in rows else None)


def scores_and_floor(rows: Rows, concept: int, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """From the ``scoring_columns``: as ``scores_for``, and the most that a score which is not kept can be."""
    own = untaught_tags(rows)
    if concept in model.columns:
        scores = rows.taught[:, model.columns.index(concept)].copy()
    elif concept >= len(model.untaught.concepts):  # Only answers know this name.
        scores = np.full(len(rows), RULED_OUT)
    else:
        scores = scores_for(own, concept)
        if any(concept in link.narrower + link.broader for link in model.propagation.links):
            concepts, before = np.full((len(rows), 1), concept), _scores_of(own, model.columns)
            scores = model.propagation.applied(concepts, scores[:, None], before, rows.taught)[:, 0]
    owners, concepts, verdicts = verdicts_in(rows)
    scores[owners[concepts == concept]] = np.where(verdicts[concepts == concept] == Verdict.NO, RULED_OUT, 1)
    return scores, np.asarray(rows.columns.get("floor", own.score[:, -1]))


def scoring_columns(model: Model) -> tuple[str, ...]:
    return TAUGHT_COLUMNS if model.taught else TAG_COLUMNS
