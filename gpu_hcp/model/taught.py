"""A model with the concepts that an index was taught. It holds the untaught model whole, and so can forget."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_hcp.core.files import StrPath, replacing
from gpu_hcp.core.transport import Ground
from gpu_hcp.io.images import QUIETLY, Reading, Run
from gpu_hcp.io.labels.words import spelled, spellings_of
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.boxes import Box, boxes_of
from gpu_hcp.methods.embedding.lessons import THRESHOLD, Evidence, Lesson, Seen, log_odds_of, probability
from gpu_hcp.methods.embedding.look_alikes import DROP, LookAlikes
from gpu_hcp.methods.embedding.repeats import CANDIDATES
from gpu_hcp.methods.feature_names import REGIONS
from gpu_hcp.model import file
from gpu_hcp.model.annotation import ScoredBatch
from gpu_hcp.model.choice import RULED_OUT
from gpu_hcp.model.hierarchy import Link, Propagation
from gpu_hcp.model.model import Model
from gpu_hcp.model.ranking import ranked
from gpu_hcp.model.taught_examples import TaughtExamples

if TYPE_CHECKING:
    from gpu_hcp.methods.feng_bhanu.context import Context
    from gpu_hcp.model.pipeline import Pipeline


class Taught(NamedTuple):
    """What was learned about one concept."""

    lesson: Lesson
    corrects: bool
    """Whether the lesson builds on the model's own score for a concept of its name."""
    look_alikes: LookAlikes | None = None
    """Where a correction lowers that score. None for a new concept, and for a correction of model format 2."""

    def scores(self, found: Evidence, own: np.ndarray, threshold: float | None, excluded: np.ndarray) -> np.ndarray:
        """Return float32 [n], from the untaught scores ``own`` (-1 if not kept) and their ``threshold``.

        A correction keeps the threshold. It lowers only the photos that are ``excluded`` (bool [n]) as look-alikes
        of a no photo, and leaves all scores that it does not raise exactly as they were.
        """
        learned = self.lesson.log_odds(found)
        if self.look_alikes is None:
            return probability(learned)
        untaught = self.lesson.named(found)
        log_odds = np.maximum(learned, untaught)
        log_odds = np.where(excluded, np.minimum(log_odds - DROP, -DROP), log_odds)
        scores = probability(log_odds + log_odds_of(np.asarray(threshold)))
        return np.where((own >= 0) & ~excluded, np.where(learned > untaught, np.maximum(scores, own), own), scores)

    def excluded(self, embeddings: np.ndarray, found: Evidence) -> np.ndarray:
        """Return bool [n]: the look-alikes of a no photo. One whose score is too low to be kept needs no change."""
        if self.look_alikes is None:
            return np.zeros(len(embeddings), bool)
        return self.look_alikes.contain(embeddings, found.known)


class TaughtModel(Model):
    """New concepts come after the model's own, and last come the ``names`` that only answers by ``tag`` know."""

    def __init__(
        self,
        untaught: Model,
        taught: dict[str, Taught],
        examples: dict[str, TaughtExamples],
        content: bytes | None = None,
        names: Sequence[str] = (),
    ) -> None:
        base, own = untaught.record, len(untaught.concepts)
        concepts = list(dict.fromkeys([*base.concepts, *map(str, taught), *map(str, names)]))
        columns = [concepts.index(concept) for concept in taught]
        thresholds = np.append(base.thresholds, np.full(len(concepts) - own, THRESHOLD, base.thresholds.dtype))
        corrections = [at for at, each in enumerate(taught.values()) if each.look_alikes is not None]
        thresholds[np.delete(np.array(columns, int), corrections)] = THRESHOLD
        record = replace(
            base,
            concepts=concepts,
            thresholds=thresholds,
            by_concept=base.by_concept.with_untrained(own, len(concepts)),
            repeats=base.repeats and base.repeats.among(own, len(concepts)),
            extends=[*base.extends, untaught.fingerprint],
            format_version=file.TAUGHT_FORMAT_VERSION,
        )
        record.by_concept.examples[columns] += np.array([examples[concept].yes.sum() for concept in taught], int)
        super().__init__(record, untaught.device_name, content)
        self._untaught, self.taught, self.examples, self.columns = untaught, taught, examples, columns
        self.names = list(names)
        self.propagation = Propagation([self._link(at) for at in corrections if columns[at] < own], thresholds)

    def _link(self, position: int) -> Link:
        column, hierarchy = self.columns[position], self.untaught.hierarchy
        narrower, broader = (
            [concept for concept in related if concept not in self.columns]
            for related in (hierarchy.narrower(column), hierarchy.broader(column))
        )
        return Link(position, float(self.thresholds[column]), narrower, broader)

    @classmethod
    def from_state(cls, tree: Tree, untaught: Model, content: bytes) -> "TaughtModel":
        taught, examples = {}, {}
        for number, concept in enumerate(map(spelled, tree["taught"], tree.get("spellings") or tree["taught"])):
            part = tree["lessons"][str(number)]
            examples[concept] = TaughtExamples.from_state(part["answers"])
            if "lesson" in part:
                look_alikes = LookAlikes(**part["look_alikes"]) if "look_alikes" in part else None
                taught[concept] = Taught(Lesson.from_state(part["lesson"]), part["corrects"], look_alikes)
        model = cls(untaught, taught, examples, content)
        model.record = replace(model.record, format_version=tree["format_version"])
        return model

    def state(self) -> Tree:
        concepts, lessons = list(dict.fromkeys([*self.taught, *self.examples])), {}
        for number, concept in enumerate(concepts):
            part: Tree = {"answers": self.examples[concept].state()}
            lessons[str(number)] = part
            if each := self.taught.get(concept):
                part |= {"lesson": each.lesson.state(), "corrects": each.corrects}
                if each.look_alikes is not None:
                    part["look_alikes"] = each.look_alikes._asdict()
        untaught = np.frombuffer(self.untaught.to_bytes(), np.uint8)
        tree: Tree = {"untaught": untaught, "taught": concepts, "lessons": lessons}
        if written := spellings_of(concepts):
            tree["spellings"] = [written.get(name, name) for name in concepts]
        return tree

    def save(self, path: StrPath) -> None:
        """Save it without the small copies of its examples, which must not leave the index with a shared model."""
        with replacing(path) as stream:
            stream.write(self._without_pictures.to_bytes())

    def is_made_of(self, other: Model) -> bool:
        return super().is_made_of(other) or other.fingerprint == self._without_pictures.fingerprint

    @cached_property
    def _without_pictures(self) -> Model:
        if not any(any(each.pictures) for each in self.examples.values()):
            return self
        examples = {concept: each.without_pictures() for concept, each in self.examples.items()}
        return TaughtModel(self.untaught, self.taught, examples)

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

    def taught_scores(self, seen: Seen, own: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """float32 [n, T]. ``own`` [n, T] are the untaught scores, or -1 if not kept; ``floor`` [n] is the 16th."""
        scores, compiled = np.empty(own.shape, np.float32), self.untaught.device != "cpu"
        for number, taught in enumerate(self.taught.values()):
            threshold = self.untaught.thresholds[self.columns[number]] if taught.corrects else None
            found = taught.lesson.evidence(seen, *known_and_ceiling(own[:, number], floor, threshold), compiled)
            scores[:, number] = taught.scores(found, own[:, number], threshold, taught.excluded(seen.embeddings, found))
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
        lessons = {c: lesson for c, lesson in lessons.items() if lesson.look.any() or c >= len(self.untaught.concepts)}
        others = [concept for concept in concepts if concept not in lessons and concept < len(self.untaught.concepts)]
        # Nothing says where a name that only an answer knows lies, so its box is the whole photo.
        found: dict[int, Box] = dict.fromkeys(concepts, (0, 0, *size))
        found.update(zip(others, self.untaught.boxes(code, others, size), strict=True))
        for concept in lessons.keys() & concepts:
            coding = lessons[concept].coding
            heat = lessons[concept].heat(coding.decode(code[None])) if coding else np.zeros(1)
            (found[concept],) = boxes_of(heat[None], size)
        return [found[concept] for concept in concepts]

    def _completed(self, batch: ScoredBatch, hashes: np.ndarray | None, best: int | None) -> ScoredBatch:
        count, own = batch.scores.shape
        scores = np.full((count, len(self.concepts)), RULED_OUT)
        scores[:, :own] = batch.scores
        if count and self.taught and batch.embeddings is not None:
            # As in an index, a score is known only if it is among the photo's best or reaches its threshold.
            floor, before = np.sort(batch.scores)[:, -min(CANDIDATES, own)], scores[:, self.columns]
            limits = np.minimum(floor[:, None], np.resize(self.untaught.thresholds, len(self.concepts))[self.columns])
            before = np.where((before >= limits) & np.less(self.columns, own), before, -1)
            after = self.taught_scores(Seen(batch.embeddings, batch.codes), before, floor)
            for number, concept in enumerate(self.taught) if hashes is not None else ():
                after[:, number] = self.examples[concept].enforced(after[:, number], np.asarray(hashes))
            concepts = np.broadcast_to(np.arange(len(self.concepts)), scores.shape)
            scores = self.propagation.applied(concepts, scores, before, after)
            scores[:, self.columns] = after
        if best is None:
            return batch._replace(scores=scores)
        return batch._replace(scores=scores[:, :0], best=ranked(scores, best, self.thresholds))


def with_lessons(untaught: Model, taught: dict[str, Taught], examples: dict[str, TaughtExamples]) -> Model:
    return TaughtModel(untaught, taught, examples) if examples else untaught


def with_names(model: Model, names: Sequence[str]) -> Model:
    """Return the model with further concepts that it never finds, and that only the user's answers set."""
    return TaughtModel(model.untaught, model.taught, model.examples, names=names) if names else model


def spellings(model: Model) -> dict[str, str]:
    """How the user wrote the model's concepts, where that is not their name."""
    vocabulary, names = model.record.vocabulary, model.names if isinstance(model, TaughtModel) else []
    return spellings_of([*model.taught, *names]) | (vocabulary.spellings if vocabulary else {})


def known_and_ceiling(own: np.ndarray, floor: np.ndarray, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
    """As in ``Evidence``. The ``threshold`` is None for a concept that the model lacks."""
    if threshold is None:
        return np.full(len(own), np.nan, np.float32), np.full(len(own), np.inf, np.float32)
    start = log_odds_of(threshold)
    return np.where(own < 0, np.nan, log_odds_of(own) - start), (log_odds_of(floor) - start).clip(max=0)
