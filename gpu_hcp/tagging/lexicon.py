"""Turns a vocabulary into text embeddings, and records which of them count as evidence for each concept.

The built-in words' embeddings for SigLIP 2 ship with the package. All others are computed once and cached on disk.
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
"""A concept's name and its synonyms, which share one embedding."""


def name_embeddings(backbone: Backbone, names: Sequence[Names], progress: bool = False) -> np.ndarray:
    """Return an embedding for each entry of ``names``, float16 [n, d], from the cache where possible."""
    settings = _text_settings(backbone.spec)
    files = [cache_file("texts", settings, entry) for entry in names]
    embeddings = [None if (content := recall(file)) is None else content.view("<f2") for file in files]
    uncached = [row for row, values in enumerate(embeddings) if values is None]
    with progress_bar("encoding words", len(uncached), progress and bool(uncached), "word") as bar:
        for start in range(0, len(uncached), _AT_ONCE):
            rows = uncached[start : start + _AT_ONCE]
            for row, values in zip(rows, embedded(backbone, [names[row] for row in rows]), strict=True):
                embeddings[row] = values
                keep(files[row], values.tobytes())
            bar.update(len(rows))
    backbone.runtime.stop_text_encoder()
    return np.array(embeddings)


def embedded(backbone: Backbone, names: Sequence[Names]) -> np.ndarray:
    """Encode each entry's names in every prompt, and return their means at unit length, float16 [n, d]."""
    texts = backbone.embed_text([prompt.format(name) for entry in names for name in entry for prompt in PROMPTS])
    starts = [0, *accumulate(len(PROMPTS) * len(entry) for entry in names[:-1])]
    return unit(np.add.reduceat(texts, starts)).astype("<f2")


def everyday_names() -> list[Names]:
    """Return the name and synonyms of each built-in concept."""
    words = everyday()
    return [(name, *words.synonyms.get(name, ())) for name in words.concepts]


def everyday_embeddings(backbone: Backbone, progress: bool = False) -> np.ndarray:
    """Return the built-in words' embeddings, float16 [t, d]: the shipped ones if they fit this backbone."""
    with np.load(SHIPPED) as shipped:
        if shipped["made_of"] == everyday_digest(backbone.spec):
            return shipped["embeddings"]
    return name_embeddings(backbone, everyday_names(), progress)


def everyday_digest(spec: ModelSpec) -> str:
    """Return a hash of everything that the built-in words' embeddings depend on."""
    return hashlib.sha256(json.dumps([_text_settings(spec), everyday_names()]).encode()).hexdigest()


def _text_settings(spec: ModelSpec) -> list[object]:
    """Return the settings that determine a word's embedding, for use in cache keys."""
    return [spec.checkpoint.text_space, spec.lower_case, spec.text_masks, PROMPTS]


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

    @classmethod
    def of(cls, vocabulary: Vocabulary, backbone: Backbone, progress: bool = False) -> Self:
        """Embed a vocabulary.

        A concept that is also a built-in word gets that word's narrower concepts, unless the vocabulary lists its own.
        """
        built_in, background = everyday(), {names[0]: names for names in everyday_names()}
        rows: dict[Names, int] = {names: row for row, names in enumerate(background.values())}
        common = [name in COMMON for name in background]
        own_row, direct_rows = {}, {}
        for concept in vocabulary.concepts:
            built_in_word, is_exact = built_in_name(concept)
            names = background[built_in_word] if is_exact and built_in_word in background else (concept,)
            names = tuple(dict.fromkeys([*names, *vocabulary.synonyms.get(concept, ())]))
            if names not in rows:
                rows[names] = len(rows)
                common.append(built_in_word in COMMON)
            inherited = built_in.descendants(built_in_word) if built_in_word and concept not in vocabulary.kinds else []
            own_row[concept] = rows[names]
            direct_rows[concept] = [
                rows[names],
                *(rows[background[child]] for child in inherited if child in background),
            ]
        members = []
        for concept in vocabulary.concepts:
            family = [concept, *vocabulary.descendants(concept)]
            members.append(list(dict.fromkeys(row for name in family for row in direct_rows.get(name, ()))))
        texts = everyday_embeddings(backbone, progress)
        if new_names := list(rows)[len(background) :]:
            texts = np.concatenate([texts, name_embeddings(backbone, new_names, progress)])
        owners = np.repeat(np.arange(len(members)), list(map(len, members)))
        return cls(
            texts, len(background), np.array(common), np.array(list(own_row.values())), np.concatenate(members), owners
        )

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        return cls(**tree)

    def state(self) -> Tree:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def members_of(self, concept: int) -> np.ndarray:
        """Return the rows of ``texts`` that are evidence for a concept."""
        return self.members[slice(*np.searchsorted(self.owners, [concept, concept + 1]))]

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
