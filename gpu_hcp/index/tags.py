"""Which of a photo's scores a row keeps: its 16 best, and every other that reaches its threshold."""

import numpy as np

from gpu_hcp.index.columns import Ragged, Rows
from gpu_hcp.model.ranking import Ranked

KEPT_SCORES = 16
BEST_COLUMNS = "concept", "score"
TAG_COLUMNS = *BEST_COLUMNS, "more_concept", "more_score"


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
