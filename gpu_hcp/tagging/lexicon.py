"""Turns a vocabulary into rows of text embeddings: one for each concept, and more for its kinds.

Names as text embeddings. The built-in words' are shipped, and all others are made once and cached.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.core.arrays import unit
from gpu_hcp.core.cache import cache_file, keep, recall
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.transport.ground import Ground
from gpu_hcp.labels import Vocabulary
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.everyday import COMMON, FOLDER, built_in_name, everyday

PROMPTS = ("{}", "a photo of a {}.", "there is a {} in the scene.")
SHIPPED = FOLDER / "siglip2.npz"
_AT_ONCE = 32

Names = tuple[str, ...]
"""A concept and its synonyms, which share one embedding."""


def name_embeddings(backbone: Backbone, names: Sequence[Names], progress: bool = False) -> np.ndarray:
    """float16 [n, d]: the mean over each concept's names and prompts, at length 1."""
    recipe = _recipe(backbone.spec)
    files = [cache_file("texts", recipe, each) for each in names]
    found = [None if (content := recall(file)) is None else content.view("<f2") for file in files]
    lacking = [row for row, values in enumerate(found) if values is None]
    with progress_bar("reading words", len(lacking), progress and bool(lacking), "word") as bar:
        for start in range(0, len(lacking), _AT_ONCE):
            rows = lacking[start : start + _AT_ONCE]
            for row, values in zip(rows, embedded(backbone, [names[row] for row in rows]), strict=True):
                found[row] = values
                keep(files[row], values.tobytes())
            bar.update(len(rows))
    backbone.runtime.stop_text_encoder()
    return np.array(found)


def embedded(backbone: Backbone, names: Sequence[Names]) -> np.ndarray:
    texts = backbone.embed_text([prompt.format(name) for each in names for name in each for prompt in PROMPTS])
    starts = [0, *accumulate(len(PROMPTS) * len(each) for each in names[:-1])]
    return unit(np.add.reduceat(texts, starts)).astype("<f2")


def everyday_names() -> list[Names]:
    words = everyday()
    return [(name, *words.synonyms.get(name, ())) for name in words.concepts]


def everyday_embeddings(backbone: Backbone, progress: bool = False) -> np.ndarray:
    with np.load(SHIPPED) as shipped:
        if shipped["made_of"] == everyday_digest(backbone.spec):
            return shipped["embeddings"]
    return name_embeddings(backbone, everyday_names(), progress)


def everyday_digest(spec: ModelSpec) -> str:
    """Of everything that the built-in words' embeddings depend on."""
    return hashlib.sha256(json.dumps([_recipe(spec), everyday_names()]).encode()).hexdigest()


def _recipe(spec: ModelSpec) -> list[object]:
    return [spec.checkpoint.text_space, spec.lower_case, spec.text_masks, PROMPTS]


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
