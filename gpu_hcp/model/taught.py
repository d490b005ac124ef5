"""A model with the concepts that an index was taught. It holds the untaught model whole, and so can forget."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_hcp.core.transport import Ground
from gpu_hcp.io.images import QUIETLY, Reading, Run
from gpu_hcp.io.labels.words import spelled, spellings_of
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.boxes import Box, boxes_of
from gpu_hcp.methods.embedding.lessons import THRESHOLD, Lesson, Seen, log_odds_of, probability
from gpu_hcp.methods.embedding.repeats import CANDIDATES
from gpu_hcp.methods.feature_names import REGIONS
from gpu_hcp.model import file
from gpu_hcp.model.annotation import ScoredBatch
from gpu_hcp.model.answers import Answers
from gpu_hcp.model.model import Model
from gpu_hcp.model.ranking import ranked

if TYPE_CHECKING:
    from gpu_hcp.methods.feng_bhanu.context import Context
    from gpu_hcp.model.pipeline import Pipeline


class Taught(NamedTuple):
    lesson: Lesson
    answers: Answers
    corrects: bool
    """Whether the lesson builds on the model's own score for a concept of its name."""


class TaughtModel(Model):
    """New concepts come after the model's own."""

    def __init__(self, untaught: Model, taught: dict[str, Taught], content: bytes | None = None) -> None:
        base, own = untaught.record, len(untaught.concepts)
        concepts = list(dict.fromkeys([*base.concepts, *map(str, taught)]))
        columns = [concepts.index(concept) for concept in taught]
        thresholds = np.resize(base.thresholds, len(concepts))
        thresholds[columns] = THRESHOLD
        record = replace(
            base,
            concepts=concepts,
            thresholds=thresholds,
            by_concept=base.by_concept.with_untrained(own, len(concepts)),
            repeats=base.repeats and base.repeats.among(own, len(concepts)),
            extends=[*base.extends, untaught.fingerprint],
            format_version=file.FORMAT_VERSION,
        )
        record.by_concept.examples[columns] += [each.answers.yes.sum() for each in taught.values()]
        super().__init__(record, untaught.device_name, content)
        self._untaught, self.taught, self.columns = untaught, taught, columns

    @classmethod
    def from_state(cls, tree: Tree, untaught: Model, content: bytes) -> "TaughtModel":
        parts = (tree["lessons"][str(number)] for number in range(len(tree["taught"])))
        taught = (
            Taught(Lesson.from_state(p["lesson"]), Answers.from_state(p["answers"]), p["corrects"]) for p in parts
        )
        names = map(spelled, tree["taught"], tree.get("spellings") or tree["taught"])
        return cls(untaught, dict(zip(names, taught, strict=True)), content)

    def state(self) -> Tree:
        lessons = {
            str(number): {"lesson": lesson.state(), "answers": answers.state(), "corrects": corrects}
            for number, (lesson, answers, corrects) in enumerate(self.taught.values())
        }
        untaught = np.frombuffer(self.untaught.to_bytes(), np.uint8)
        tree: Tree = {"untaught": untaught, "taught": list(self.taught), "lessons": lessons}
        if written := spellings_of(self.taught):
            tree["spellings"] = [written.get(name, name) for name in self.taught]
        return tree

    @property
    def untaught(self) -> Model:
        return self._untaught

    @cached_property
    def context(self) -> "Context":
        return self.untaught.context

    @cached_property
    def pipeline(self) -> "Pipeline":
        return self.untaught.pipeline

    @cached_property
    def ground(self) -> Ground:
        """A new concept is as far from every other as the farthest is from the first, which keeps it a metric."""
        inner, count = self.untaught.ground, len(self.concepts)
        far = float(inner.rows(np.zeros(1, int)).max()) or 1.0

        def rows(chosen: np.ndarray) -> np.ndarray:
            distances, own = np.full((len(chosen), count), far, np.float32), chosen < inner.concepts
            if own.any():
                distances[own, : inner.concepts] = inner.rows(chosen[own])
            distances[np.arange(len(chosen)), chosen] = 0
            return distances

        return inner if count == inner.concepts else Ground(count, rows)

    @property
    def needs_codes(self) -> bool:
        return any(each.lesson.coding for each in self.taught.values())

    def taught_scores(self, seen: Seen, own: np.ndarray, floor: np.ndarray, hashes: np.ndarray | None) -> np.ndarray:
        """float32 [n, T]. ``own`` [n, T] are the untaught scores, or -1 if not kept; ``floor`` [n] is the 16th."""
        scores, compiled = np.empty(own.shape, np.float32), self.untaught.device != "cpu"
        for number, (lesson, answers, corrects) in enumerate(self.taught.values()):
            threshold = self.untaught.thresholds[self.columns[number]] if corrects else None
            found = lesson.evidence(seen, *known_and_ceiling(own[:, number], floor, threshold), compiled)
            scored = probability(lesson.log_odds(found))
            scores[:, number] = scored if hashes is None else answers.enforced(scored, hashes)
        return scores

    def score_batches(
        self,
        sources: Iterable[Run],
        reading: Reading = QUIETLY,
        *,
        refine: str | None = None,
        described: bool = False,
        regions: int = 0,
        best: int | None = None,
    ) -> Generator[ScoredBatch, None, None]:
        regions = regions or REGIONS * self.needs_codes
        batches = self.untaught.score_batches(sources, reading, refine=refine, described=True, regions=regions)
        with closing(batches):
            for batch in batches:
                yield self._completed(batch, batch.photos.facts["content_hash"][batch.photos.good], best)

    def score_embeddings(
        self,
        embeddings: np.ndarray,
        refine: str | None = None,
        codes: np.ndarray | None = None,
        best: int | None = None,
    ) -> ScoredBatch:
        scored = self.untaught.score_embeddings(embeddings, refine, codes)
        return self._completed(scored._replace(embeddings=embeddings, codes=codes), None, best)

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        return self.untaught.embed_text(texts)

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> list[Box]:
        lessons = {c: each.lesson for c, each in zip(self.columns, self.taught.values(), strict=True)}
        others = [concept for concept in concepts if concept not in lessons]
        found: dict[int, Any] = dict(zip(others, self.untaught.boxes(code, others, size), strict=True))
        for concept in lessons.keys() & concepts:
            coding = lessons[concept].coding
            heat = lessons[concept].heat(coding.decode(code[None])) if coding else np.zeros(1)
            (found[concept],) = boxes_of(heat[None], size)
        return [found[concept] for concept in concepts]

    def _completed(self, batch: ScoredBatch, hashes: np.ndarray | None, best: int | None) -> ScoredBatch:
        count, own = batch.scores.shape
        scores = np.full((count, len(self.concepts)), -1, np.float32)
        scores[:, :own] = batch.scores
        if count and batch.embeddings is not None:
            floor, before = np.sort(batch.scores)[:, -min(CANDIDATES, own)], scores[:, self.columns]
            limits = np.minimum(floor[:, None], np.resize(self.untaught.thresholds, len(self.concepts))[self.columns])
            seen = Seen(batch.embeddings, batch.codes)
            scores[:, self.columns] = self.taught_scores(seen, np.where(before >= limits, before, -1), floor, hashes)
        if best is None:
            return batch._replace(scores=scores)
        return batch._replace(scores=scores[:, :0], best=ranked(scores, best, self.thresholds))


def with_lessons(untaught: Model, taught: dict[str, Taught]) -> Model:
    return TaughtModel(untaught, taught) if taught else untaught


def spellings(model: Model) -> dict[str, str]:
    """How the user wrote the model's concepts, where that is not their name."""
    vocabulary = model.record.vocabulary
    return spellings_of(model.taught) | (vocabulary.spellings if vocabulary else {})


def known_and_ceiling(own: np.ndarray, floor: np.ndarray, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
    """As in ``Evidence``. The ``threshold`` is None for a concept that the model lacks."""
    if threshold is None:
        return np.full(len(own), np.nan, np.float32), np.full(len(own), np.inf, np.float32)
    start = log_odds_of(threshold)
    return np.where(own < 0, np.nan, log_odds_of(own) - start), (log_odds_of(floor) - start).clip(max=0)
