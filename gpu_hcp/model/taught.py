"""The concepts that an index was taught, as a layer on top of the scores of the untaught model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.transport import Ground
from gpu_hcp.labels.words import spelled, spellings_of
from gpu_hcp.model.hierarchy import Hierarchy, Link, Propagation
from gpu_hcp.model.record import FORMAT_VERSION, ModelRecord
from gpu_hcp.model.tags import RULED_OUT
from gpu_hcp.model.taught_examples import TaughtExamples
from gpu_hcp.readers import Columns
from gpu_hcp.tagging.boxes import Box, boxes_of
from gpu_hcp.tagging.concept_head import THRESHOLD, ConceptHead, Evidence, PhotoEmbeddings, log_odds_of, probability
from gpu_hcp.tagging.look_alikes import DROP, LookAlikes
from gpu_hcp.tagging.redundancy import CANDIDATES


class TaughtConcept(NamedTuple):
    """What was learned about one concept."""

    head: ConceptHead
    corrects: bool
    """Whether the concept head builds on the untaught model's score, for the same name or for ``alias_of``."""
    look_alikes: LookAlikes | None = None
    """The embeddings for which negative examples lower the score. None if the head itself has learned from them."""
    alias_of: str | None = None
    """The untaught model's concept that this one is another name for, as ``hund`` is for ``dog``."""

    def scores(
        self, evidence: Evidence, base_scores: np.ndarray, threshold: float | None, excluded: np.ndarray
    ) -> np.ndarray:
        """Return the scores, float32 [n], from the untaught ``base_scores`` (-1 if not stored) and their ``threshold``.

        A correction keeps the threshold. It lowers only the photos that are ``excluded`` (bool [n]) because they
        resemble a negative example. Every other score is either raised or left exactly as it was.
        """
        learned = self.head.log_odds(evidence)
        if self.look_alikes is None or not self.corrects:
            return probability(np.where(excluded, np.minimum(learned - DROP, -DROP), learned))
        untaught = self.head.named(evidence)
        log_odds = np.maximum(learned, untaught)
        log_odds = np.where(excluded, np.minimum(log_odds - DROP, -DROP), log_odds)
        scores = probability(log_odds + log_odds_of(np.asarray(threshold)))
        raised = np.where(learned > untaught, np.maximum(scores, base_scores), base_scores)
        return np.where((base_scores >= 0) & ~excluded, raised, scores)

    def excluded(self, embeddings: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Return bool [n]: the photos that resemble a negative example."""
        if self.look_alikes is None:
            return np.zeros(len(embeddings), bool)
        return self.look_alikes.contain(embeddings, self.log_odds_to_lower(evidence))

    def log_odds_to_lower(self, evidence: Evidence) -> np.ndarray:
        """Return the log-odds [n] before negative examples apply, or NaN where they are too low to need a change."""
        if self.corrects:
            return evidence.known
        log_odds = self.head.log_odds(evidence)
        return np.where(log_odds > -DROP, log_odds, np.nan)


class TaughtLayer:
    """Adds taught concepts to the model ``base``, whose file has the SHA-256 ``fingerprint``.

    ``record`` describes the extended model. Its concepts are those of ``base``, then the new taught ones, and last the
    ``names`` that only answers by ``tag`` use.
    """

    def __init__(
        self,
        base: ModelRecord,
        fingerprint: str,
        taught: dict[str, TaughtConcept],
        examples: dict[str, TaughtExamples],
        names: Sequence[str] = (),
    ) -> None:
        base_count = len(base.concepts)
        concepts = list(dict.fromkeys([*base.concepts, *map(str, taught), *map(str, names)]))
        columns = [concepts.index(concept) for concept in taught]
        self.sources = [concepts.index(learned.alias_of or concept) for concept, learned in taught.items()]
        """For each taught concept, the column whose untaught score it builds on: its own, unless it is an alias."""
        thresholds = np.append(base.thresholds, np.full(len(concepts) - base_count, THRESHOLD, base.thresholds.dtype))
        keeps_threshold = [learned.corrects and learned.look_alikes is not None for learned in taught.values()]
        corrections = [position for position, keeps in enumerate(keeps_threshold) if keeps]
        thresholds[columns] = np.where(keeps_threshold, thresholds[self.sources], THRESHOLD)
        self.record = replace(
            base,
            concepts=concepts,
            thresholds=thresholds,
            by_concept=base.by_concept.with_untrained(base_count, len(concepts)),
            repeats=base.repeats.among(base_count, len(concepts)) if base.repeats else None,
            extends=[*base.extends, fingerprint],
            format_version=FORMAT_VERSION,
        )
        self.record.by_concept.examples[columns] += np.array([examples[name].yes.sum() for name in taught], int)
        self._base, self.taught, self.examples, self.columns, self.names = base, taught, examples, columns, list(names)
        hierarchy = Hierarchy(base)
        links = [self._link(position, hierarchy) for position in corrections if columns[position] < base_count]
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
                head = ConceptHead.from_state(part["lesson"])
                taught[concept] = TaughtConcept(head, part["corrects"], look_alikes, part.get("alias_of"))
        layer = cls(base, fingerprint, taught, examples)
        layer.record = replace(layer.record, format_version=tree["format_version"])
        return layer

    def state(self) -> Tree:
        concepts, parts = list(dict.fromkeys([*self.taught, *self.examples])), {}
        for number, concept in enumerate(concepts):
            part: Tree = {"answers": self.examples[concept].state()}
            parts[str(number)] = part
            if learned := self.taught.get(concept):
                part |= {"lesson": learned.head.state(), "corrects": learned.corrects, "alias_of": learned.alias_of}
                if learned.look_alikes is not None:
                    part["look_alikes"] = learned.look_alikes._asdict()
        tree: Tree = {"taught": concepts, "lessons": parts}
        if written := spellings_of(concepts):
            tree["spellings"] = [written.get(name, name) for name in concepts]
        return tree

    def ground(self, inner: Ground) -> Ground:
        """Extend the untaught model's ground distance to the new concepts.

        A new concept's distance to every other is the first concept's largest distance, which keeps it a metric.
        """
        count = len(self.record.concepts)
        far = float(inner.rows(np.zeros(1, int)).max()) or 1.0

        def rows(chosen: np.ndarray) -> np.ndarray:
            distances, is_base = np.full((len(chosen), count), far, np.float32), chosen < inner.concepts
            if is_base.any():
                distances[is_base, : inner.concepts] = inner.rows(chosen[is_base])
            distances[np.arange(len(chosen)), chosen] = 0
            return distances

        return inner if count == inner.concepts else Ground(count, rows)

    @property
    def needs_codes(self) -> bool:
        """Whether any concept head uses patch codes."""
        return any(learned.head.coding for learned in self.taught.values())

    def taught_scores(
        self, photos: PhotoEmbeddings, base_scores: np.ndarray, floor: np.ndarray, compiled: bool
    ) -> np.ndarray:
        """Return the scores of the T taught concepts, float32 [n, T].

        ``base_scores`` [n, T] are the untaught scores, or -1 where they are not stored. ``floor`` [n] is each photo's
        16th best score. ``compiled`` selects the compiled kernel.
        """
        scores = np.empty(base_scores.shape, np.float32)
        for number, taught in enumerate(self.taught.values()):
            threshold = self._base.thresholds[self.sources[number]] if taught.corrects else None
            known, ceiling = known_and_ceiling(base_scores[:, number], floor, threshold)
            evidence = taught.head.evidence(photos, known, ceiling, compiled)
            excluded = taught.excluded(photos.embeddings, evidence)
            scores[:, number] = taught.scores(evidence, base_scores[:, number], threshold, excluded)
        return scores

    def all_scores(self, columns: Columns, compiled: bool) -> np.ndarray:
        """Return float32 [n, V], from the untaught ``scores``, and any ``embedding``, ``code`` and ``content_hash``."""
        untaught, width = columns["scores"], len(self.record.concepts)
        count, base_count = untaught.shape
        scores = np.full((count, width), RULED_OUT)
        scores[:, :base_count] = untaught
        if not (count and self.taught and "embedding" in columns):
            return scores
        # As in an index, a score is known only if it is among the photo's best or reaches its threshold.
        floor, before = np.sort(untaught)[:, -min(CANDIDATES, base_count)], scores[:, self.sources]
        limits = np.minimum(floor[:, None], np.resize(self._base.thresholds, width)[self.sources])
        before = np.where((before >= limits) & np.less(self.sources, base_count), before, -1)
        after = self.taught_scores(PhotoEmbeddings(columns["embedding"], columns.get("code")), before, floor, compiled)
        if "content_hash" in columns:
            for number, concept in enumerate(self.taught):
                after[:, number] = self.examples[concept].enforced(after[:, number], columns["content_hash"])
        scores = self.propagation.applied(np.broadcast_to(np.arange(width), scores.shape), scores, before, after)
        scores[:, self.columns] = after
        return scores

    def boxes(self, code: np.ndarray, concepts: list[int], size: tuple[int, int]) -> dict[int, Box]:
        """Return boxes for those of the ``concepts`` that the untaught model cannot locate."""
        base_count, by_concept = len(self._base.concepts), dict[int, Box]()
        heads = {column: learned.head for column, learned in zip(self.columns, self.taught.values(), strict=True)}
        for concept in concepts:
            head = heads.get(concept)
            if head and (head.look.any() or concept >= base_count):
                heat = head.heat(head.coding.decode(code[None])) if head.coding else np.zeros(1)
                (by_concept[concept],) = boxes_of(heat[None], size)
            elif concept >= base_count:  # Only answers use this name, so its box is the whole photo.
                by_concept[concept] = 0, 0, *size
        return by_concept


def known_and_ceiling(base_scores: np.ndarray, floor: np.ndarray, threshold: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``known`` and ``ceiling`` terms of an ``Evidence``. ``threshold`` is None for a new concept."""
    if threshold is None:
        return np.full(len(base_scores), np.nan, np.float32), np.full(len(base_scores), np.inf, np.float32)
    threshold_log_odds = log_odds_of(threshold)
    known = np.where(base_scores < 0, np.nan, log_odds_of(base_scores) - threshold_log_odds)
    return known, (log_odds_of(floor) - threshold_log_odds).clip(max=0)
