"""The scores that a row keeps: the photo's 16 best, and every other that reaches its threshold.

If the model has taught concepts, a row also keeps all of their scores, and its tags as they would be without them.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from gpu_hcp.index.columns import NO_ROWS, Ragged, Rows
from gpu_hcp.model.hierarchy import Propagation
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import RULED_OUT, Ranked
from gpu_hcp.tagging.concept_head import PhotoEmbeddings

KEPT_SCORES = 16
BEST_COLUMNS = "concept", "score"
TAG_COLUMNS = *BEST_COLUMNS, "more_concept", "more_score"
_UNTAUGHT = "untaught_"
TAUGHT_COLUMNS = "taught", *(_UNTAUGHT + name for name in TAG_COLUMNS)


class Verdict(IntEnum):
    """What a photo's answers say about one concept.

    Rows that are read with the answers applied may have the ragged columns ``verdict_concept`` and ``verdict``, and the
    column ``floor``, an upper bound on the scores that are not kept. Those columns are never stored.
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


def tags_of(best: Ranked, thresholds: np.ndarray) -> Rows:
    """Return the ``TAG_COLUMNS`` for ranked scores.

    ``best`` holds at least ``KEPT_SCORES`` concepts for each photo, or all of them if the model has fewer.
    """
    concepts, scores, _ = best
    more = scores[:, KEPT_SCORES:] >= thresholds[concepts[:, KEPT_SCORES:]]
    lengths, dtype = more.sum(1, dtype=np.uint32), np.min_scalar_type(len(thresholds) - 1)
    return Rows(
        {
            "concept": concepts[:, :KEPT_SCORES].astype(dtype),
            "score": scores[:, :KEPT_SCORES].copy(),
            "more_concept": Ragged(lengths, concepts[:, KEPT_SCORES:][more].astype(dtype)),
            "more_score": Ragged(lengths, scores[:, KEPT_SCORES:][more]),
        }
    )


def all_tags(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every kept score's row, concept and value as flat arrays: row after row, and best first."""
    owners = np.concatenate([np.arange(len(rows)).repeat(rows.concept.shape[1]), rows.more_concept.owners()])
    order = np.argsort(owners, kind="stable")
    concepts, scores = np.append(rows.concept, rows.more_concept.values), np.append(rows.score, rows.more_score.values)
    return owners[order], concepts[order], scores[order]


def scores_for(rows: Rows, concept: int) -> np.ndarray:
    """Return float32 [rows]: one concept's scores, with -1 where a row does not keep it."""
    scores = np.full(len(rows), -1, np.float32)
    best, more = np.flatnonzero(rows.concept == concept), np.flatnonzero(rows.more_concept.values == concept)
    scores[best // rows.concept.shape[1]] = rows.score.ravel()[best]
    if len(more):
        scores[np.searchsorted(rows.more_score.starts, more, side="right") - 1] = rows.more_score.values[more]
    return scores


def untaught_tags(rows: Rows) -> Rows:
    """Return the tags that the rows would have if nothing had been taught."""
    prefix = _UNTAUGHT if "taught" in rows else ""
    return Rows({name: rows.columns[prefix + name] for name in TAG_COLUMNS})


def with_taught(untaught: Rows, taught: np.ndarray, columns: Sequence[int], propagation: Propagation) -> Rows:
    """Merge the scores ``taught`` [rows, T] of the concepts ``columns`` into the ``untaught`` tags.

    The scores are propagated through the hierarchy and ranked again. The result also holds both inputs unchanged, as
    the ``TAUGHT_COLUMNS``.
    """
    if not columns:
        return untaught
    thresholds, added = propagation.thresholds, [*propagation.broader, *columns]
    count, width = untaught.concept.shape
    more, end = untaught.more_concept, width + int(untaught.more_concept.lengths.max(initial=0))
    # An empty slot has -1 for its concept as well as its score, so that propagation cannot raise it.
    concepts, scores = (np.full((count, end + len(added)), -1, dtype) for dtype in (np.int32, np.float32))
    places = more.owners(), width + np.arange(len(more.values)) - more.starts[more.owners()]
    concepts[:, :width], concepts[places] = untaught.concept, more.values
    scores[:, :width], scores[places] = untaught.score, untaught.more_score.values
    moved = np.isin(concepts, added, kind="table")
    concepts[moved], scores[moved] = -1, -1
    concepts[:, end:] = added
    if propagation.links:
        scores[:, end:] = _scores_of(untaught, added)
        scores = propagation.applied(concepts, scores, scores[:, -len(columns) :], taught)
    scores[:, -len(columns) :] = taught
    # Ties go to the earlier concept, as in ``ranked``. A concept often has exactly the score of a narrower one.
    order = np.lexsort((concepts, -scores))[:, : len(thresholds)]
    best = Ranked(np.take_along_axis(concepts, order, 1), np.take_along_axis(scores, order, 1), None)
    parts = {_UNTAUGHT + name: untaught.columns[name] for name in TAG_COLUMNS}
    return tags_of(best, thresholds) | Rows(parts | {"taught": taught})


def taught_tags(rows: Rows, model: Model) -> Rows:
    """Return the tags with the model's taught concepts applied.

    The rows must have their embeddings, any patch codes, and the tags of ``model.untaught``.
    """
    if not (model.layer and model.taught):
        return untaught_tags(rows)
    untaught_scores = _scores_of(rows, model.layer.sources)
    scores = model.layer.taught_scores(
        embeddings_in(rows), untaught_scores, rows.score[:, -1], compiled=model.untaught.device != "cpu"
    )
    return with_taught(untaught_tags(rows), scores, model.columns, model.propagation)


def _scores_of(rows: Rows, concepts: Sequence[int]) -> np.ndarray:
    """Return float32 [rows, concepts], with -1 where a score is not kept."""
    return np.stack([scores_for(rows, concept) for concept in concepts], 1)


def embeddings_in(rows: Rows) -> PhotoEmbeddings:
    """Return the rows' embeddings, with their patch codes if they have any."""
    return PhotoEmbeddings(rows.embedding, rows.code if "code" in rows else None)


def scores_and_floor(rows: Rows, concept: int, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return one concept's scores [rows], and an upper bound [rows] on the scores that a row does not keep.

    The rows must have the ``scoring_columns``. Taught concepts and verdicts are applied, and a score that is not kept
    is -1, as in ``scores_for``.
    """
    untaught = untaught_tags(rows)
    if concept in model.columns:
        scores = rows.taught[:, model.columns.index(concept)].copy()
    elif concept >= len(model.untaught.concepts):  # Only answers know this name.
        scores = np.full(len(rows), RULED_OUT)
    else:
        scores = scores_for(untaught, concept)
        if any(concept in link.narrower + link.broader for link in model.propagation.links):
            concepts, before = np.full((len(rows), 1), concept), _scores_of(untaught, model.columns)
            scores = model.propagation.applied(concepts, scores[:, None], before, rows.taught)[:, 0]
    owners, concepts, verdicts = verdicts_in(rows)
    scores[owners[concepts == concept]] = np.where(verdicts[concepts == concept] == Verdict.NO, RULED_OUT, 1)
    return scores, np.asarray(rows.columns.get("floor", untaught.score[:, -1]))


def scoring_columns(model: Model) -> tuple[str, ...]:
    """Return the names of the columns that ``scores_and_floor`` needs."""
    return TAUGHT_COLUMNS if model.taught else TAG_COLUMNS
