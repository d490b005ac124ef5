"""Exact search over a catalogue: by photo, scores, text and concepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.ties import least
from gpu_hcp.io.images import QUIETLY, Failure, Reading, Source
from gpu_hcp.model.model import Model, check_choice, check_top
from gpu_hcp.model.scores import concept_columns
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import METRICS, Points, Scope, check_embeddings, nearest_by

EXPLAINING_CONCEPTS = 3


@dataclass(frozen=True)
class Hit:
    """One match. ``query`` is a photo's name, a text, or the row number of scores; None for filters alone."""

    query: str | int | None
    rank: int
    image: str
    distance: float | None
    root: str | None
    path: str
    content_hash: str | None
    score: float | None
    """The weakest score among the concepts that were asked for, if any were."""
    concepts: list[str]
    """What explains the match: those that it shares most with the query photo, or else its own best."""
    width: int | None = None
    height: int | None = None
    taken: str | None = None
    latitude: float | None = None
    longitude: float | None = None


class Queries(NamedTuple):
    names: Sequence[str | int]
    points: Points
    metric: str


@dataclass
class Request:
    """A search. Photos that cannot be read end up in ``failures``."""

    photos: list[Source] | None = None
    scores: np.ndarray | None = None
    texts: Sequence[str] = ()
    with_concepts: Sequence[str] = ()
    without_concepts: Sequence[str] = ()
    min_score: float | None = None
    top: int | None = 10
    metric: str | None = None
    reading: Reading = QUIETLY
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        filters = [*self.with_concepts, *self.without_concepts]
        if self.photos is None and self.scores is None and not self.texts and not filters:
            raise UsageError("there is nothing to search for. Give a photo, a text, or concepts to filter by")
        if self.top is not None:
            check_top(self.top)
        if self.metric is not None:
            check_choice("metric", self.metric, METRICS)
        if self.min_score is not None and not (filters and 0 <= self.min_score <= 1):
            raise UsageError("the minimum score must lie between 0 and 1, and needs a concept to apply to")
        if not all(isinstance(text, str) and text.strip() for text in self.texts):
            raise UsageError("the text to search for is empty")
        if self.texts and self.metric not in (None, "cosine"):
            raise UsageError(f"a text has no signature, so {self.metric} cannot compare it. Use cosine")
        if self.scores is not None and self.metric in ("cosine", "fused"):
            raise UsageError(f"scores have no embedding, so {self.metric} cannot compare them. Use emd")

    def answer(self, catalogue: Catalogue, model: Model) -> list[Hit]:
        wanted, unwanted = (concept_columns(c, model.concepts) for c in (self.with_concepts, self.without_concepts))
        check_embeddings("cosine" if self.texts else self.metric or "emd", model.embedding_space)
        groups = list(self._queries(model))
        if not catalogue.usable.any():
            return []
        top, names = self.top or len(catalogue), np.array(model.concepts, object)
        allowed, weakest = self._filter(catalogue, model, wanted, unwanted)
        if self.photos is None and not groups:
            assert allowed is not None
            rows = np.flatnonzero(allowed & catalogue.usable)
            rows = least(np.zeros(len(rows)) if weakest is None else -weakest[rows], rows, top, catalogue.name_ranks)
            return _hits(None, rows, None, catalogue, names, weakest, None)
        hits = []
        for queries in groups:
            usable = catalogue.comparable(queries.metric, allowed)
            scope = Scope(top, model.device_name, usable, catalogue.name_ranks)
            found = nearest_by(queries.metric, queries.points, catalogue, lambda: model.ground, scope)
            for name, scores, rows, distances in zip(queries.names, queries.points.scores, *found, strict=True):
                hits += _hits(name, rows, distances, catalogue, names, weakest, scores if len(scores) else None)
        return hits

    def _queries(self, model: Model) -> Iterator[Queries]:
        metric = self.metric or "emd"
        if self.photos is not None:
            yield from self._photo_queries(self.photos, model, metric)
        if self.scores is not None and len(self.scores):
            yield Queries(range(len(self.scores)), Points(self.scores), metric)
        if self.texts:
            yield Queries(self.texts, Points(np.empty((len(self.texts), 0)), model.embed_text(self.texts)), "cosine")

    def _photo_queries(self, sources: list[Source], model: Model, metric: str) -> Iterator[Queries]:
        if not sources:
            raise InputError("the query holds no photo. Give a photo to compare with")
        batches = list(model.score_batches(sources, self.reading))
        self.failures = [failure for batch in batches for failure in batch.photos.failures()]
        if names := [name for batch in batches for name in batch.photos.sources.where(batch.photos.good).names()]:
            embeddings = [batch.embeddings for batch in batches if batch.embeddings is not None]
            scores = np.concatenate([batch.scores for batch in batches])
            yield Queries(names, Points(scores, np.concatenate(embeddings) if embeddings else None), metric)

    def _filter(
        self, catalogue: Catalogue, model: Model, wanted: list[int], unwanted: list[int]
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Which rows pass, and each row's weakest wanted score."""
        if not wanted and not unwanted:
            return None, None
        allowed, weakest = np.ones(len(catalogue), bool), np.ones(len(catalogue), np.float32)
        for concept, is_wanted in [*((c, True) for c in wanted), *((c, False) for c in unwanted)]:
            scores, threshold = catalogue.scores_for(concept), model.thresholds[concept]
            limit = threshold if self.min_score is None else np.float32(self.min_score)
            if limit < threshold and (catalogue.floors[(scores < 0) & catalogue.usable] >= limit).any():
                raise UsageError(
                    f"the index keeps a photo's {catalogue.width} best scores and those above their thresholds, "
                    f"so it cannot tell which photos reach {limit:g} for {model.concepts[concept]!r}. "
                    f"Give a minimum score of {np.ceil(threshold * 1000) / 1000:g} or more"
                )
            allowed &= (scores >= limit) == is_wanted
            weakest = np.minimum(weakest, scores) if is_wanted else weakest
        return allowed, weakest if wanted else None


def unusable_query(failure: Failure) -> InputError:
    return InputError(f"cannot search with {failure.image}: {failure.reason}. Give another photo")


def _hits(
    query: str | int | None,
    rows: np.ndarray,
    distances: np.ndarray | None,
    catalogue: Catalogue,
    names: np.ndarray,
    weakest: np.ndarray | None,
    query_scores: np.ndarray | None,
) -> list[Hit]:
    places, concepts, scores = catalogue.describe(rows)
    shared = scores if query_scores is None else np.minimum(scores, query_scores[concepts])
    order = np.argsort(-shared, axis=1, kind="stable")[:, :EXPLAINING_CONCEPTS]
    explaining = names[np.take_along_axis(concepts, order, 1)].tolist()
    nothing = [None] * len(rows)
    columns = (
        nothing if distances is None else distances.tolist(),
        nothing if weakest is None else weakest[rows].tolist(),
    )
    return [
        Hit(query, rank, distance=distance, score=score, concepts=best, **facts._asdict())
        for rank, (facts, distance, score, best) in enumerate(zip(places, *columns, explaining, strict=True), start=1)
    ]
