"""The photos whose answers would teach a concept most."""

import numpy as np

from gpu_hcp.core.ties import least
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.tags import scores_and_floor, scoring_columns, verdicts_in
from gpu_hcp.methods.embedding.lessons import log_odds_of
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import columns_of, select
from gpu_hcp.search.query import Query
from gpu_hcp.search.request import Hit, hits_at


def least_sure(concept: str, top: int, query: Query, catalogue: Catalogue, model: Model) -> list[Hit]:
    """Nearest to the threshold first, among the photos with no answer yet whose score is kept."""
    (column,), scores = columns_of([concept], model), np.full(len(catalogue), -1, np.float32)
    allowed = select(query, catalogue, model).allowed & catalogue.embedded

    def note(at: np.ndarray | slice, rows: Rows) -> None:
        own, (answered, concepts, _) = scores_and_floor(rows, column, model)[0], verdicts_in(rows)
        own[answered[concepts == column]] = -1
        scores[at] = own

    catalogue.read_all(scoring_columns(model), note, allowed)
    rows = np.flatnonzero(allowed & (scores >= 0))
    doubt = np.abs(log_odds_of(scores[rows]) - log_odds_of(model.thresholds[column]))
    return hits_at(None, least(doubt, rows, top, catalogue.name_ranks), None, catalogue, model, scores, None)
