"""A concept that was taught by examples: a few directions, which score a photo from what an index keeps of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec, Patches
from gpu_hcp.tagging.patch_search import best_patches
from gpu_hcp.tagging.zero_shot import WHOLE_ONLY, Weights

THRESHOLD = 0.5
_MARGIN = 1.0
"""Log-odds by which a score that a row does not keep is taken to lie below the most that it can be."""


class PhotoEmbeddings(NamedTuple):
    """Photos, as an index keeps them."""

    embeddings: np.ndarray
    codes: np.ndarray | None

    @classmethod
    def joined(cls, parts: Sequence["PhotoEmbeddings"]) -> "PhotoEmbeddings":
        embeddings, codes = zip(*parts, strict=True)
        return cls(np.concatenate(embeddings), None if codes[0] is None else np.concatenate(codes))

    def only(self, rows: np.ndarray | slice) -> "PhotoEmbeddings":
        return PhotoEmbeddings(self.embeddings[rows], None if self.codes is None else self.codes[rows])


class Evidence(NamedTuple):
    """Each float32 [n], in log-odds up to a constant."""

    name: np.ndarray
    """For the concept's name, as a text."""
    look: np.ndarray
    """In the best cells, for the examples' look."""
    whole: np.ndarray
    known: np.ndarray
    """The model's own log-odds for the concept, from its threshold. NaN where they are not kept, or it has none."""
    ceiling: np.ndarray
    """The most that those can be, where they are not kept."""

    def only(self, rows: np.ndarray | slice) -> "Evidence":
        return Evidence(*(part[rows] for part in self))


@dataclass(frozen=True, eq=False)
class ConceptHead:
    """``log-odds = trust · (name) + weight · (best cells along look) + whole · embedding + offset``."""

    text: np.ndarray
    """float32 [d]: the name's embedding, blended with the words that fit a new concept better; or zeros."""
    look: np.ndarray
    whole: np.ndarray
    coding: PatchCodec | None
    name_offset: float = 0.0
    """Makes the text's evidence stand in for the model's own score, where a row does not keep that."""
    trust: float = 0.0
    weight: float = 1.0
    offset: float = 0.0

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        fields: Tree = tree | {"coding": PatchCodec(*tree["coding"]) if tree["coding"] else None}
        return cls(**fields)

    def state(self) -> Tree:
        return vars(self) | {"coding": self.coding and list(vars(self.coding).values())}

    def evidence(self, seen: PhotoEmbeddings, known: np.ndarray, ceiling: np.ndarray, compiled: bool) -> Evidence:
        text, whole = np.stack([self.text, self.whole]) @ seen.embeddings.astype(np.float32).T
        in_patches, look = None, np.zeros_like(text)
        if self.coding and seen.codes is not None and len(text):
            in_patches = best_patches(seen.codes, self.coding, LOGIT_SCALE * self.text, compiled)
            look = best_patches(seen.codes, self.coding, self.look, compiled, as_shares=False)
        return Evidence(text_evidence(text, in_patches), look, whole, known, ceiling)

    def named(self, found: Evidence) -> np.ndarray:
        guess = np.minimum(found.name + np.float32(self.name_offset), found.ceiling - np.float32(_MARGIN))
        return np.where(np.isnan(found.known), guess, found.known)

    def log_odds(self, found: Evidence) -> np.ndarray:
        return self.trust * self.named(found) + self.weight * found.look + found.whole + self.offset

    def heat(self, patches: Patches) -> np.ndarray:
        """[C], for one photo."""
        name, look = patches.along(np.stack([LOGIT_SCALE * self.text, self.look]))[0]
        return self.trust * (name - patches.totals[0, 0]) + self.weight * look


def text_evidence(cosines: np.ndarray, in_patches: np.ndarray | None) -> np.ndarray:
    """From a text's cosine with each photo and, if there are cells, its log-share in the best ones."""
    if in_patches is None:
        return WHOLE_ONLY.whole * LOGIT_SCALE * cosines
    return Weights().whole * LOGIT_SCALE * cosines + Weights().patches * in_patches


def probability(log_odds: np.ndarray) -> np.ndarray:
    """float32, above 0."""
    return (1 / (1 + np.exp(-log_odds.clip(-60, 60)))).astype(np.float32)


def log_odds_of(scores: np.ndarray) -> np.ndarray:
    inside = np.asarray(scores, np.float64).clip(1e-26, 1 - 1e-7)
    return np.log(inside / (1 - inside)).astype(np.float32)
