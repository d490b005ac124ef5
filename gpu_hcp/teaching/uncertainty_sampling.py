"""Uncertainty sampling: finds the photos whose answers would improve a taught concept the most."""

import numpy as np

from gpu_hcp.core.ties import least
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.tags import scores_and_floor, scoring_columns, verdicts_in
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import columns_of, select
from gpu_hcp.search.query import Query
from gpu_hcp.search.request import Hit, hits_at
from gpu_hcp.tagging.concept_head import log_odds_of


def least_sure(concept: str, top: int, query: Query, catalogue: Catalogue, model: Model) -> list[Hit]:
    """Return the ``top`` unanswered photos whose stored scores are nearest to the threshold, in log-odds."""
    (column,) = columns_of([concept], model)
    scores = np.full(len(catalogue), -1, np.float32)
    allowed = select(query, catalogue, model).allowed & catalogue.embedded

    def collect_scores(positions: np.ndarray | slice, rows: Rows) -> None:
        block_scores = scores_and_floor(rows, column, model)[0]
        answered, concepts, _ = verdicts_in(rows)
        block_scores[answered[concepts == column]] = -1
        scores[positions] = block_scores

    catalogue.read_all(scoring_columns(model), collect_scores, allowed)
    rows = np.flatnonzero(allowed & (scores >= 0))
    margins = np.abs(log_odds_of(scores[rows]) - log_odds_of(model.thresholds[column]))
    return hits_at(None, least(margins, rows, top, catalogue.name_ranks), None, catalogue, model, scores, None)
