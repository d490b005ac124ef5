"""Exact search over a catalogue: by photo, by scores, by text, or by filters alone."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby, islice, repeat
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.core.devices import device_for_short_job
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.ties import least
from gpu_hcp.index.schema import RowFields
from gpu_hcp.model.model import Model, check_choice, check_top
from gpu_hcp.model.tags import RULED_OUT
from gpu_hcp.readers import DEFAULT_LOADER, Failure, LoaderOptions, Source
from gpu_hcp.search.bounded import nearest_by_cosine
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import BY_EMBEDDINGS, METRICS, TEXT_METRICS, Points, Scope, check_embeddings, nearest_by
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query
from gpu_hcp.search.query_photos import checked_box, examples_of
from gpu_hcp.search.text_advice import warn_about_texts
from gpu_hcp.search.text_confidence import are_confident, concepts_that_show, tagged_with, unknown_confidence_error
from gpu_hcp.search.text_search import nearest_to_any, nearest_to_texts, readings_of
from gpu_hcp.tagging.boxes import Box
from gpu_hcp.tagging.typed_text import clean_text

EXPLAINING_CONCEPTS = 3


@dataclass(frozen=True, kw_only=True)
class Hit(RowFields):
    """One search result. ``query`` is a photo's name, a text, a row number of the scores, or None for filters alone."""

    query: str | int | None
    rank: int
    distance: float | None
    score: float | None
    """The lowest score among the concepts that the filters require, if they require any."""
    concepts: list[str]
    """The concepts that explain the match: those that it shares most with the query photo, or else its own best."""
    confident: bool | None = None
    """Whether the photo likely shows the text. None for other queries, and where the backbone cannot tell."""


class _Matches(NamedTuple):
    """One query's nearest rows and their distances, with the query's own scores [V] if it has any."""

    name: str | int
    rows: np.ndarray
    distances: np.ndarray
    scores: np.ndarray | None = None
    confident: np.ndarray | None = None
    embedding: np.ndarray | None = None
    """The query's text embedding, if it is a text that was searched by regions."""


@dataclass
class Request:
    """A search: the photos, scores [queries, V] or texts to rank by, among the rows that pass ``query``.

    Creating one raises UsageError if the arguments do not go together. After ``answer``, ``failures`` lists the query
    photos that could not be read.
    """

    query: Query
    photos: list[Source] | None = None
    scores: np.ndarray | None = None
    texts: Sequence[str] = ()
    top: int | None = 10
    metric: str | None = None
    box: Box | None = None
    reading: LoaderOptions = DEFAULT_LOADER
    confident: bool = False
    """Whether to keep only the hits that likely show their text."""
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        has_examples = self.photos is not None or self.scores is not None
        if not (has_examples or self.texts or self.query):
            raise UsageError("there is nothing to search for. Give a photo, a text, or a filter")
        if self.top is not None:
            check_top(self.top)
        if self.metric is not None:
            check_choice("metric", self.metric, (*METRICS, "regions"))
        if not all(isinstance(text, str) and clean_text(text) for text in self.texts):
            raise UsageError("the text to search for is empty")
        if self.confident and (has_examples or not self.texts):
            raise UsageError("--confident says which photos show a text. Give --text, and no photo to compare with")
        if self.texts and self.metric not in (None, *TEXT_METRICS):
            raise UsageError(f"a text has no signature, so {self.metric} cannot compare it. Use regions or cosine")
        if has_examples and self.metric == "regions":
            raise UsageError("the metric regions is for a text. For a part of a photo, give its box")
        if self.scores is not None and self.metric in BY_EMBEDDINGS:
            raise UsageError(f"scores have no embedding, so {self.metric} cannot compare them. Use emd")
        if self.box is not None:
            self.box = checked_box(self.box)
            if len(self.photos or ()) != 1:
                raise UsageError("a box is a part of one photo. Give exactly one to compare with")

    def answer(self, catalogue: Catalogue, model: Model) -> list[Hit]:
        """Run the search, and return the hits of each query in turn, best first."""
        check_embeddings("cosine" if self.texts else self.metric or "emd", model.embedding_space)
        allowed, weakest = select(self.query, catalogue, model) if self.query else (None, None)
        top = self.top or len(catalogue)
        if self.photos is None and self.scores is None and not self.texts:
            assert allowed is not None
            rows = np.flatnonzero(allowed)
            rows = least(np.zeros(len(rows)) if weakest is None else -weakest[rows], rows, top, catalogue.name_ranks)
            return hits_at(None, rows, None, catalogue, model, weakest, None)
        hits = []
        with ThreadPoolExecutor(1) as background:
            if allowed is None and not catalogue.searches and (self.texts or self.metric in BY_EMBEDDINGS):
                # This uses a core that is idle while the backbone loads. The search meets any error again.
                background.submit(catalogue.verify, "embedding")
            for name, rows, distances, scores, confident, _ in self._matches(catalogue, model, top, allowed):
                hits += hits_at(name, rows, distances, catalogue, model, weakest, scores, confident)
        if self.texts:
            warn_about_texts(self.texts, self.query, model)
        catalogue.searches += 1
        return hits

    def _matches(self, catalogue: Catalogue, model: Model, top: int, allowed: np.ndarray | None) -> Iterator[_Matches]:
        """Yield the matches of each query photo, then of each row of scores, then of each text."""

        def nearest(
            names: Sequence[Any], points: Points | None, metric: str, among: np.ndarray | None
        ) -> Iterator[_Matches]:
            """Search the mask ``among`` for the named queries. Without ``points``, the names are texts."""
            usable = catalogue.comparable(metric, among)
            if not (len(names) and len(catalogue) and (usable is None or usable.any())):
                return iter(())
            scope = Scope(top, device_for_short_job(model.device_name), usable, catalogue.name_ranks)
            if metric == "regions":
                by_text = zip(names, nearest_to_texts(names, model, catalogue, scope), strict=True)
                return (_Matches(name, rows, apart, embedding=text) for name, (rows, apart, text) in by_text)
            queries = points or Points(np.empty((len(names), 0)), model.embed_text(names))
            if metric == "cosine" and scope.device == "cpu":
                assert queries.embeddings is not None
                found = nearest_by_cosine(queries.embeddings, catalogue, scope)
            else:
                found = zip(*nearest_by(metric, queries, catalogue, lambda: model.ground, scope), strict=True)
            return map(_Matches, names, *zip(*found, strict=True), points.scores if points else repeat(None))

        if self.photos is not None:
            names, points, self.failures = examples_of(self.photos, self.box, catalogue, model, self.reading)
            yield from nearest(names, points, self.metric or "emd", allowed)
        if self.scores is not None:
            yield from nearest(range(len(self.scores)), Points(self.scores), self.metric or "emd", allowed)
        if not self.texts:
            return
        has_regions = bool(model.has_patches and catalogue.snapshot.manifest.regions)
        if self.metric == "regions" and not has_regions:
            raise UsageError("the index keeps no regions. Use the metric cosine, or gpu-hcp rescore --regions")
        metric = self.metric or ("regions" if has_regions else "cosine")
        # A concept's confident photos need not be its nearest, so they are selected before the ranking.
        by_concepts = groupby(self.texts, lambda text: concepts_that_show(text, model) if self.confident else ())
        for concepts, texts in by_concepts:
            among = tagged_with(concepts, allowed, catalogue, model) if concepts else allowed
            readings = [(text, readings_of(text, model)) for text in texts]
            found = nearest([each for _, group in readings for each in group], None, metric, among)
            for text, group in readings:
                if parts := list(islice(found, len(group))):
                    rankings = [(each.rows, each.distances) for each in parts]
                    rows, distances = nearest_to_any(rankings, top, catalogue.name_ranks)
                    matches = _Matches(text, rows, distances, embedding=parts[0].embedding)
                    yield self._judged(matches, catalogue, model)

    def _judged(self, matches: _Matches, catalogue: Catalogue, model: Model) -> _Matches:
        """Mark which of a text's matches are confident, and drop the others if that is asked for."""
        text, rows, distances = str(matches.name), matches.rows, matches.distances
        confident = are_confident(text, matches.embedding, rows, distances, catalogue, model)
        if not self.confident:
            return matches._replace(confident=confident)
        if confident is None:
            raise unknown_confidence_error(model)
        return _Matches(text, rows[confident], distances[confident], None, confident[confident])


def unreadable_query_error(failure: Failure) -> InputError:
    """Return the error to raise for a query photo that cannot be read."""
    return InputError(f"cannot search with {failure.image}: {failure.reason}. Give another photo")


def hits_at(
    query: str | int | None,
    rows: np.ndarray,
    distances: np.ndarray | None,
    catalogue: Catalogue,
    model: Model,
    weakest: np.ndarray | None,
    query_scores: np.ndarray | None,
    confident: np.ndarray | None = None,
) -> list[Hit]:
    """Describe ``rows`` as the hits of one query, ranked in the order given.

    ``distances`` and ``confident`` have a value for each of ``rows``, ``weakest`` one for every row of the catalogue,
    and ``query_scores`` one for each concept. Any of them may be None.
    """
    fields, concepts, scores = catalogue.describe(rows)
    shared = scores
    if query_scores is not None:  # A user's scores lack the concepts that only answers name.
        shared = np.minimum(scores, np.pad(query_scores, (0, len(model.concepts) - len(query_scores)))[concepts])
    shared = np.where(scores == RULED_OUT, -1, shared)
    order = np.argsort(-shared, axis=1, kind="stable")[:, :EXPLAINING_CONCEPTS]
    best = np.take_along_axis(np.where(shared < 0, -1, concepts), order, 1).tolist()
    explaining = [[model.concepts[concept] for concept in row if concept >= 0] for row in best]
    nothing = [None] * len(rows)
    columns = (
        nothing if distances is None else distances.tolist(),
        nothing if weakest is None else weakest[rows].tolist(),
        nothing if confident is None else confident.tolist(),
    )
    return [
        Hit(query=query, rank=rank, distance=distance, score=score, concepts=best, confident=sure, **vars(row))
        for rank, (row, distance, score, sure, best) in enumerate(zip(fields, *columns, explaining, strict=True), 1)
    ]
