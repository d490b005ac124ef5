"""The concepts that an index was taught, as a layer on top of the scores of the untaught model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.transport import Ground
from gpu_hcp.labels.words import spelled, spellings_of
from gpu_hcp.model import record
from gpu_hcp.model.hierarchy import Hierarchy, Link, Propagation
from gpu_hcp.model.record import ModelRecord
from gpu_hcp.model.tags import RULED_OUT
from gpu_hcp.model.taught_examples import TaughtExamples
from gpu_hcp.readers import Columns
from gpu_hcp.tagging.boxes import Box, boxes_of
from gpu_hcp.tagging.concept_head import THRESHOLD, ConceptHead, Evidence, PhotoEmbeddings, log_odds_of, probability
from gpu_hcp.tagging.look_alikes import DROP, LookAlikes
from gpu_hcp.tagging.redundancy import CANDIDATES


class TaughtConcept(NamedTuple):
    """What was learned about one concept."""

    lesson: ConceptHead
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


class TaughtLayer:
    """Extends the model ``base``, whose file has the SHA-256 ``fingerprint``, to the model of ``record``.

    New concepts come after the model's own, and last come the ``names`` that only answers by ``tag`` know.
    """

    def __init__(
        self,
        base: ModelRecord,
        fingerprint: str,
        taught: dict[str, TaughtConcept],
        examples: dict[str, TaughtExamples],
        names: Sequence[str] = (),
    ) -> None:
        own = len(base.concepts)
        concepts = list(dict.fromkeys([*base.concepts, *map(str, taught), *map(str, names)]))
        columns = [concepts.index(concept) for concept in taught]
        thresholds = np.append(base.thresholds, np.full(len(concepts) - own, THRESHOLD, base.thresholds.dtype))
        corrections = [at for at, each in enumerate(taught.values()) if each.look_alikes is not None]
        thresholds[np.delete(np.array(columns, int), corrections)] = THRESHOLD
        self.record = replace(
            base,
            concepts=concepts,
            thresholds=thresholds,
            by_concept=base.by_concept.with_untrained(own, len(concepts)),
            repeats=base.repeats and base.repeats.among(own, len(concepts)),
            extends=[*base.extends, fingerprint],
            format_version=record.TAUGHT_FORMAT_VERSION,
        )
        self.record.by_concept.examples[columns] += np.array([examples[each].yes.sum() for each in taught], int)
        self._base, self.taught, self.examples, self.columns, self.names = base, taught, examples, columns, list(names)
        hierarchy = Hierarchy(base)
        links = [self._link(at, hierarchy) for at in corrections if columns[at] < own]
        self.propagation = Propagation(links, thresholds)

    def _link(self, position: int, hierarchy: Hierarchy) -> Link:
        column = self.columns[position]
        narrower, broader = (
            [concept for concept in related if concept not in self.columns]
            for related in (hierarchy.narrower(column), hierarchy.broader(column))
        )
        return Link(position, float(self.record.thresholds[column]), narrower, broader)

    @classmethod
    def from_state(cls, tree: Tree, base: ModelRecord, fingerprint: str) -> "TaughtLayer":
        taught, examples = {}, {}
        for number, concept in enumerate(map(spelled, tree["taught"], tree.get("spellings") or tree["taught"])):
            part = tree["lessons"][str(number)]
            examples[concept] = TaughtExamples.from_state(part["answers"])
            if "lesson" in part:
                look_alikes = LookAlikes(**part["look_alikes"]) if "look_alikes" in part else None
                taught[concept] = TaughtConcept(ConceptHead.from_state(part["lesson"]), part["corrects"], look_alikes)
        layer = cls(base, fingerprint, taught, examples)
        layer.record = replace(layer.record, format_version=tree["format_version"])
        return layer

    def state(self) -> Tree:
        concepts, lessons = list(dict.fromkeys([*self.taught, *self.examples])), {}
        for number, concept in enumerate(concepts):
            part: Tree = {"answers": self.examples[concept].state()}
            lessons[str(number)] = part
            if each := self.taught.get(concept):
                part |= {"lesson": each.lesson.state(), "corrects": each.corrects}
                if each.look_alikes is not None:
                    part["look_alikes"] = each.look_alikes._asdict()
        tree: Tree = {"taught": concepts, "lessons": lessons}
        if written := spellings_of(concepts):
            tree["spellings"] = [written.get(name, name) for name in concepts]
        return tree

    def ground(self, inner: Ground) -> Ground:
        """A new concept is as far from every other as the farthest is from the first, which keeps it a metric."""
        count = len(self.record.concepts)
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

    def taught_scores(self, seen: PhotoEmbeddings, own: np.ndarray, floor: np.ndarray, compiled: bool) -> np.ndarray:
        """float32 [n, T]. ``own`` [n, T] are the untaught scores, or -1 if not kept; ``floor`` [n] is the 16th."""
        scores = np.empty(own.shape, np.float32)
        for number, taught in enumerate(self.taught.values()):
            threshold = self._base.thresholds[self.columns[number]] if taught.corrects else None
            found = taught.lesson.evidence(seen, *known_and_ceiling(own[:, number], floor, threshold), compiled)
            scores[:, number] = taught.scores(found, own[:, number], threshold, taught.excluded(seen.embeddings, found))
        return scores

    def all_scores(self, columns: Columns, compiled: bool) -> np.ndarray:
        """Return float32 [n, V], from the untaught ``scores``, and any ``embedding``, ``code`` and ``content_hash``."""
        untaught, width = columns["scores"], len(self.record.concepts)
        count, own = untaught.shape
        scores = np.full((count, width), RULED_OUT)
        scores[:, :own] = untaught
        if not (count and self.taught and "embedding" in columns):
            return scores
        # As in an index, a score is known only if it is among the photo's best or reaches its threshold.
        floor, before = np.sort(untaught)[:, -min(CANDIDATES, own)], scores[:, self.columns]
        limits = np.minimum(floor[:, None], np.resize(self._base.thresholds, width)[self.columns])
        before = np.where((before >= limits) & np.less(self.columns, own), before, -1)
        after = self.taught_scores(PhotoEmbeddings(columns["embedding"], columns.get("code")), before, floor, compiled)
        if "content_hash" in columns:
            for number, concept in enumerate(self.taught):
                after[:, number] = self.examples[concept].enforced(after[:, number], columns["content_hash"])
        scores = self.propagation.applied(np.broadcast_to(np.arange(width), scores.shape), scores, before, after)
        scores[:, self.columns] = after
        return scores

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> dict[int, Box]:
        """Return the boxes of those among ``concepts`` that the untaught model cannot place."""
        own, found = len(self._base.concepts), dict[int, Box]()
        lessons = {column: each.lesson for column, each in zip(self.columns, self.taught.values(), strict=True)}
        for concept in concepts:
            lesson = lessons.get(concept)
            if lesson and (lesson.look.any() or concept >= own):
                heat = lesson.heat(lesson.coding.decode(code[None])) if lesson.coding else np.zeros(1)
                (found[concept],) = boxes_of(heat[None], size)
            elif concept >= own:  # Only answers know this name, so its box is the whole photo.
                found[concept] = 0, 0, *size
        return found


def known_and_ceiling(own: np.ndarray, floor: np.ndarray, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
    """As in ``Evidence``. The ``threshold`` is None for a concept that the model lacks."""
    if threshold is None:
        return np.full(len(own), np.nan, np.float32), np.full(len(own), np.inf, np.float32)
    start = log_odds_of(threshold)
    return np.where(own < 0, np.nan, log_odds_of(own) - start), (log_odds_of(floor) - start).clip(max=0)
