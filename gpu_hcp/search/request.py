"""Exact search over a catalogue: by photo, scores or text, or by filters alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.devices import for_brief_work
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.ties import least
from gpu_hcp.io.images import QUIETLY, Failure, Reading, Source
from gpu_hcp.methods.embedding.boxes import Box
from gpu_hcp.model.choice import RULED_OUT
from gpu_hcp.model.model import Model, check_choice, check_top
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.distances import BY_EMBEDDINGS, METRICS, TEXT_METRICS, Points, Scope, check_embeddings, nearest_by
from gpu_hcp.search.examples import checked_box, examples_of
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query
from gpu_hcp.search.texts import nearest_to_texts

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


class _Found(NamedTuple):
    """One query's matches, and its own scores if it has any."""

    name: str | int
    rows: np.ndarray
    distances: np.ndarray
    scores: np.ndarray | None = None


@dataclass
class Request:
    """A search: what to rank by, among the photos of ``query``. Photos that cannot be read end up in ``failures``."""

    query: Query
    photos: list[Source] | None = None
    scores: np.ndarray | None = None
    texts: Sequence[str] = ()
    top: int | None = 10
    metric: str | None = None
    box: Box | None = None
    reading: Reading = QUIETLY
    failures: list[Failure] = field(default_factory=list)

    def __post_init__(self) -> None:
        examples = self.photos is not None or self.scores is not None
        if not (examples or self.texts or self.query):
            raise UsageError("there is nothing to search for. Give a photo, a text, or a filter")
        if self.top is not None:
            check_top(self.top)
        if self.metric is not None:
            check_choice("metric", self.metric, (*METRICS, "regions"))
        if not all(isinstance(text, str) and text.strip() for text in self.texts):
            raise UsageError("the text to search for is empty")
        if self.texts and self.metric not in (None, *TEXT_METRICS):
            raise UsageError(f"a text has no signature, so {self.metric} cannot compare it. Use regions or cosine")
        if examples and self.metric == "regions":
            raise UsageError("the metric regions is for a text. For a part of a photo, give its box")
        if self.scores is not None and self.metric in BY_EMBEDDINGS:
            raise UsageError(f"scores have no embedding, so {self.metric} cannot compare them. Use emd")
        if self.box is not None:
            self.box = checked_box(self.box)
            if len(self.photos or ()) != 1:
                raise UsageError("a box is a part of one photo. Give exactly one to compare with")

    def answer(self, catalogue: Catalogue, model: Model) -> list[Hit]:
        check_embeddings("cosine" if self.texts else self.metric or "emd", model.embedding_space)
        allowed, weakest = select(self.query, catalogue, model) if self.query else (None, None)
        top = self.top or len(catalogue)
        if self.photos is None and self.scores is None and not self.texts:
            assert allowed is not None
            rows = np.flatnonzero(allowed)
            rows = least(np.zeros(len(rows)) if weakest is None else -weakest[rows], rows, top, catalogue.name_ranks)
            return hits_at(None, rows, None, catalogue, model, weakest, None)
        hits = []
        for name, rows, distances, scores in self._found(catalogue, model, top, allowed):
            hits += hits_at(name, rows, distances, catalogue, model, weakest, scores)
        return hits

    def _found(self, catalogue: Catalogue, model: Model, top: int, allowed: np.ndarray | None) -> Iterator[_Found]:
        def nearest(names: Sequence[str | int], points: Points | None, metric: str) -> Iterator[_Found]:
            """With no ``points``, the names are texts."""
            usable = catalogue.comparable(metric, allowed)
            if not (len(names) and len(catalogue) and (usable is None or usable.any())):
                return iter(())
            scope = Scope(top, for_brief_work(model.device_name), usable, catalogue.name_ranks)
            if metric == "regions":
                return map(_Found, names, *nearest_to_texts(self.texts, model, catalogue, scope))
            given = points or Points(np.empty((len(names), 0)), model.embed_text(self.texts))
            rows, distances = nearest_by(metric, given, catalogue, lambda: model.ground, scope)
            return map(_Found, names, rows, distances, points.scores if points else repeat(None))

        if self.photos is not None:
            names, points, self.failures = examples_of(self.photos, self.box, catalogue, model, self.reading)
            yield from nearest(names, points, self.metric or "emd")
        if self.scores is not None:
            yield from nearest(range(len(self.scores)), Points(self.scores), self.metric or "emd")
        if self.texts:
            has_regions = bool(model.has_cells and catalogue.snapshot.manifest.regions)
            if self.metric == "regions" and not has_regions:
                raise UsageError("the index keeps no regions. Use the metric cosine, or gpu-hcp rescore --regions")
            yield from nearest(self.texts, None, self.metric or ("regions" if has_regions else "cosine"))


def unusable_query(failure: Failure) -> InputError:
    return InputError(f"cannot search with {failure.image}: {failure.reason}. Give another photo")


def hits_at(
    query: str | int | None,
    rows: np.ndarray,
    distances: np.ndarray | None,
    catalogue: Catalogue,
    model: Model,
    weakest: np.ndarray | None,
    query_scores: np.ndarray | None,
) -> list[Hit]:
    places, concepts, scores = catalogue.describe(rows)
    shared = scores
    if query_scores is not None:  # Scores that a user gives lack the names that only answers know.
        shared = np.minimum(scores, np.pad(query_scores, (0, len(model.concepts) - len(query_scores)))[concepts])
    shared = np.where(scores == RULED_OUT, -1, shared)
    order = np.argsort(-shared, axis=1, kind="stable")[:, :EXPLAINING_CONCEPTS]
    best = np.take_along_axis(np.where(shared < 0, -1, concepts), order, 1).tolist()
    explaining = [[model.concepts[each] for each in row if each >= 0] for row in best]
    nothing = [None] * len(rows)
    columns = (
        nothing if distances is None else distances.tolist(),
        nothing if weakest is None else weakest[rows].tolist(),
    )
    return [
        Hit(query, rank, distance=distance, score=score, concepts=best, **facts._asdict())
        for rank, (facts, distance, score, best) in enumerate(zip(places, *columns, explaining, strict=True), start=1)
    ]
