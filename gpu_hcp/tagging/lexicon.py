"""Turns a vocabulary into text embeddings, and records which of them count as evidence for each concept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gpu_hcp.core.arrays import unit
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.transport.ground import Ground
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import COMMON, everyday
from gpu_hcp.tagging.matching import matches_of
from gpu_hcp.tagging.text_embeddings import Names, everyday_embeddings, users_embeddings


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The text embeddings of a model's concepts. The fields' names are keys in model files."""

    texts: np.ndarray
    """float16 [t, d]: the built-in words, then the other names."""
    background: int
    """The number of built-in words. The softmax is normalised over these first rows of ``texts``."""
    common: np.ndarray
    """bool [t]: which texts are common words (see ``everyday.COMMON``)."""
    rows: np.ndarray
    """int64 [V]: each concept's own row in ``texts``."""
    members: np.ndarray
    """int64 [m]: the rows that are evidence for each concept in turn: its own, and its narrower concepts'."""
    owners: np.ndarray
    """int64 [m], sorted: the concept that each entry of ``members`` belongs to."""
    matches: Sequence[Sequence[str]] = ()
    """For each concept that is a built-in one under another name: its name, then the built-in concepts it means."""

    @classmethod
    def of(cls, vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Self:
        """Embed a vocabulary.

        A concept that is a built-in one gets its embedding and, unless the vocabulary lists others, its narrower
        concepts.
        """
        texts, matches = everyday_embeddings(backbone, progress), matches_of(vocabulary, backbone, progress)
        rows = _Rows(vocabulary)
        for concept in vocabulary.concepts:
            rows.add(concept, matches[concept])
        if rows.own:
            texts = np.concatenate([texts, users_embeddings(backbone, list(rows.own), vocabulary.languages, progress)])
        backbone.runtime.stop_text_encoder()
        # An ambiguous word's row is the mean of its senses. It places the word among the others, and is no evidence.
        for concept, sense_rows in rows.ambiguous.items():
            rows.named[concept] = len(texts)
            texts = np.concatenate([texts, unit(texts[sense_rows].sum(0, np.float32))[None]], dtype=texts.dtype)
        members = [rows.members(concept) for concept in vocabulary.concepts]
        common = np.zeros(len(texts), bool)
        common[[row for word, row in rows.built_in.items() if word in COMMON]] = True
        common[[row for concept, row in rows.named.items() if COMMON.intersection(matches[concept][:1])]] = True
        return cls(
            texts,
            len(rows.built_in),
            common,
            np.array([rows.named[concept] for concept in vocabulary.concepts]),
            np.concatenate(members),
            np.repeat(np.arange(len(members)), list(map(len, members))),
            [[name, *matches[name]] for name in vocabulary.concepts if matches[name] not in ([], [name])],
        )

    @classmethod
    def of_one_word(cls, embedding: np.ndarray, backbone: Backbone) -> Self:
        """Return the lexicon of a single concept that is no built-in word, from its text embedding [d]."""
        built_in = everyday_embeddings(backbone)
        texts, row = np.concatenate([built_in, embedding[None]], dtype=built_in.dtype), np.array([len(built_in)])
        common = np.array([*(word in COMMON for word in everyday().concepts), False])
        return cls(texts, len(built_in), common, row, row, np.zeros(1, np.int64))

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        return cls(**tree)

    def state(self) -> Tree:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def members_of(self, concept: int) -> np.ndarray:
        """Return the rows of ``texts`` that are evidence for a concept."""
        return self.members[slice(*np.searchsorted(self.owners, [concept, concept + 1]))]

    @cached_property
    def built_in_meanings(self) -> dict[str, list[str]]:
        """The ``matches``, from a concept's name to the built-in concepts that it means."""
        return {concept: meanings for concept, *meanings in self.matches}

    def narrower_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield every pair of a concept and one of its narrower concepts, at any depth."""
        concepts_of_row: dict[int, list[int]] = {}
        for concept, row in enumerate(rows := self.rows.tolist()):
            concepts_of_row.setdefault(row, []).append(concept)
        for parent, row in zip(self.owners.tolist(), self.members.tolist(), strict=True):
            if row != rows[parent]:
                yield from ((parent, child) for child in concepts_of_row.get(row, ()))

    @cached_property
    def meanings(self) -> np.ndarray:
        """float32 [V, d]: the concepts' embeddings minus the built-in words' mean, at unit length."""
        return unit(self.texts[self.rows] - self.texts[: self.background].mean(0, dtype=np.float32))

    def angles(self) -> Ground:
        """Return a ground distance from the angles between the concepts' embeddings, which form a metric."""
        directions = unit(self.texts[self.rows].astype(np.float64))

        def rows(chosen: np.ndarray) -> np.ndarray:
            cosines = directions[chosen] @ directions.T
            cosines[np.arange(len(chosen)), chosen] = 1
            return np.arccos(cosines.clip(-1, 1, out=cosines), out=cosines)

        return Ground.scaled(len(directions), rows)


class _Rows:
    """Gives the concepts of a vocabulary their rows in ``Lexicon.texts``, which has the built-in words first."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.built_in = {word: row for row, word in enumerate(everyday().concepts)}
        self.own: dict[Names, int] = {}
        """The texts that have yet to be embedded."""
        self.named: dict[str, int] = {}
        """Each concept's own row."""
        self.ambiguous: dict[str, list[int]] = {}
        """The rows of the senses of each concept that has several."""
        self._evidence: dict[str, list[int]] = {}

    def add(self, concept: str, meanings: list[str]) -> None:
        """Add a concept that means these built-in concepts or headings, if any."""
        words, listed = everyday(), self._vocabulary
        known = {name for word in meanings for name in [word, *words.synonyms.get(word, ())]}
        synonyms = [name for name in listed.synonyms.get(concept, ()) if name not in known]
        evidence = [self.built_in[word] if word in self.built_in else self._own_row((word,)) for word in meanings]
        if synonyms or not meanings:
            evidence.insert(0, self._own_row((concept, *synonyms)))
        elif len(meanings) > 1:
            self.ambiguous[concept] = list(evidence)
        self.named[concept] = evidence[0]
        for word in meanings:
            if concept not in listed.kinds or set(listed.kinds[concept]).issuperset(words.kinds.get(word, ())):
                evidence += [self.built_in[name] for name in words.descendants(word) if name in self.built_in]
        self._evidence[concept] = evidence

    def members(self, concept: str) -> list[int]:
        """Return the rows that are evidence for a concept: its own, and its narrower concepts'."""
        family = [concept, *self._vocabulary.descendants(concept)]
        return list(dict.fromkeys(row for name in family for row in self._evidence.get(name, ())))

    def _own_row(self, names: Names) -> int:
        return self.own.setdefault(names, len(self.built_in) + len(self.own))
