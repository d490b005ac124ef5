"""Turns a vocabulary into rows of text embeddings: one for each concept, and more for its kinds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gpu_hcp.core.arrays import unit
from gpu_hcp.core.transport.ground import Ground
from gpu_hcp.io.labels import Vocabulary
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.backbone import Backbone
from gpu_hcp.methods.embedding.everyday import COMMON, built_in_name, everyday
from gpu_hcp.methods.embedding.prompts import Names, everyday_embeddings, everyday_names, name_embeddings


@dataclass(frozen=True, eq=False)
class Lexicon:
    texts: np.ndarray
    """float16 [t, d]: the built-in words, which are the background, then the names that they lack."""
    background: int
    common: np.ndarray
    """bool [t]."""
    rows: np.ndarray
    """int64 [V]: each concept's own row."""
    members: np.ndarray
    owners: np.ndarray
    """Both int64 [m]: the rows that show a concept, its own and its kinds', and that concept, in order."""

    @classmethod
    def of(cls, vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Self:
        built_in, background = everyday(), {names[0]: names for names in everyday_names()}
        rows: dict[Names, int] = {names: row for row, names in enumerate(background.values())}
        common = [name in COMMON for name in background]
        own, alone = {}, {}
        for concept in vocabulary.concepts:
            known, exactly = built_in_name(concept)
            names = background[known] if exactly and known in background else (concept,)
            names = tuple(dict.fromkeys([*names, *vocabulary.synonyms.get(concept, ())]))
            if names not in rows:
                rows[names] = len(rows)
                common.append(known in COMMON)
            brought = built_in.all_kinds(known) if known and concept not in vocabulary.kinds else []
            own[concept] = rows[names]
            alone[concept] = [rows[names], *(rows[background[kind]] for kind in brought if kind in background)]
        members = [
            list(
                dict.fromkeys(row for name in [concept, *vocabulary.all_kinds(concept)] for row in alone.get(name, ()))
            )
            for concept in vocabulary.concepts
        ]
        texts = everyday_embeddings(backbone, progress)
        if more := list(rows)[len(background) :]:
            texts = np.concatenate([texts, name_embeddings(backbone, more, progress)])
        owners = np.repeat(np.arange(len(members)), list(map(len, members)))
        return cls(
            texts, len(background), np.array(common), np.array(list(own.values())), np.concatenate(members), owners
        )

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        return cls(**tree)

    def state(self) -> Tree:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def members_of(self, concept: int) -> np.ndarray:
        return self.members[slice(*np.searchsorted(self.owners, [concept, concept + 1]))]

    def narrower_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield each concept with each narrower concept, at any depth."""
        holders: dict[int, list[int]] = {}
        for concept, row in enumerate(rows := self.rows.tolist()):
            holders.setdefault(row, []).append(concept)
        for parent, row in zip(self.owners.tolist(), self.members.tolist(), strict=True):
            if row != rows[parent]:
                yield from ((parent, kind) for kind in holders.get(row, ()))

    @cached_property
    def meanings(self) -> np.ndarray:
        """float32 [V, d] of length 1: the concepts' embeddings without what all words share."""
        return unit(self.texts[self.rows] - self.texts[: self.background].mean(0, dtype=np.float32))

    def angles(self) -> Ground:
        """Between the concepts' embeddings: a metric."""
        directions = unit(self.texts[self.rows].astype(np.float64))

        def rows(chosen: np.ndarray) -> np.ndarray:
            cosines = directions[chosen] @ directions.T
            cosines[np.arange(len(chosen)), chosen] = 1
            return np.arccos(cosines.clip(-1, 1, out=cosines), out=cosines)

        return Ground.scaled(len(directions), rows)
