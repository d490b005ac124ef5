"""The classifier of a concept that was taught by examples. It scores a photo from its embedding and patch code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpu_hcp.core.arrays import sigmoid
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.tagging.patch_codes import LOGIT_SCALE, PatchCodec, Patches
from gpu_hcp.tagging.patch_search import best_patches
from gpu_hcp.tagging.zero_shot import WHOLE_ONLY, Weights

THRESHOLD = 0.5
_MARGIN = 1.0
"""A score that a row does not store is assumed to be at least this many log-odds below its upper bound."""


class PhotoEmbeddings(NamedTuple):
    """Photos as an index stores them: embeddings [n, d] and, if it has them, patch codes, uint8 [n, bytes]."""

    embeddings: np.ndarray
    codes: np.ndarray | None

    @classmethod
    def joined(cls, parts: Sequence["PhotoEmbeddings"]) -> "PhotoEmbeddings":
        embeddings, codes = zip(*parts, strict=True)
        return cls(np.concatenate(embeddings), None if codes[0] is None else np.concatenate(codes))

    def only(self, rows: np.ndarray | slice) -> "PhotoEmbeddings":
        return PhotoEmbeddings(self.embeddings[rows], None if self.codes is None else self.codes[rows])


class Evidence(NamedTuple):
    """The terms that a ``ConceptHead`` combines. Each is float32 [n], in log-odds up to a constant."""

    name: np.ndarray
    """The zero-shot evidence for the head's ``text``."""
    look: np.ndarray
    """The score of the two best patches along the head's ``look``."""
    whole: np.ndarray
    """The score of the photo's embedding along the head's ``whole``."""
    known: np.ndarray
    """The untaught model's log-odds, measured from its threshold. NaN if not stored, or if the concept is new."""
    ceiling: np.ndarray
    """An upper bound on ``known``, for the rows that do not store it."""

    def only(self, rows: np.ndarray | slice) -> "Evidence":
        return Evidence(*(part[rows] for part in self))


@dataclass(frozen=True, eq=False)
class ConceptHead:
    """A linear classifier for one taught concept. The fields' names are keys in model files.

    ``log-odds = trust · (name's evidence) + weight · (best patches along look) + whole · embedding + offset``
    """

    text: np.ndarray
    """float32 [d]: the name's embedding, blended with any words that fit a new concept better; or zeros."""
    look: np.ndarray
    """float32 [d]: the discriminant of patch embeddings, which describes the examples' appearance."""
    whole: np.ndarray
    """float32 [d]: the discriminant of whole-photo embeddings."""
    coding: PatchCodec | None
    """The codec of the patch codes, or None if the head uses no patches."""
    name_offset: float = 0.0
    """Added to the text's evidence, so that it can replace the model's own score where a row does not store that."""
    trust: float = 0.0
    weight: float = 1.0
    offset: float = 0.0

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        fields: Tree = tree | {"coding": PatchCodec(*tree["coding"]) if tree["coding"] else None}
        return cls(**fields)

    def state(self) -> Tree:
        return vars(self) | {"coding": list(vars(self.coding).values()) if self.coding else None}

    def evidence(self, photos: PhotoEmbeddings, known: np.ndarray, ceiling: np.ndarray, compiled: bool) -> Evidence:
        """Compute the photos' evidence. ``known`` and ``ceiling`` are passed through; ``compiled`` uses numba."""
        text, whole = np.stack([self.text, self.whole]) @ photos.embeddings.astype(np.float32).T
        in_patches, look = None, np.zeros_like(text)
        if self.coding and photos.codes is not None and len(text):
            in_patches = best_patches(photos.codes, self.coding, LOGIT_SCALE * self.text, compiled)
            look = best_patches(photos.codes, self.coding, self.look, compiled, as_log_probabilities=False)
        return Evidence(text_evidence(text, in_patches), look, whole, known, ceiling)

    def named(self, evidence: Evidence) -> np.ndarray:
        """Return the name's evidence [n]: the model's own log-odds if stored, or else an estimate from the text."""
        guess = np.minimum(evidence.name + np.float32(self.name_offset), evidence.ceiling - np.float32(_MARGIN))
        return np.where(np.isnan(evidence.known), guess, evidence.known)

    def log_odds(self, evidence: Evidence) -> np.ndarray:
        return self.trust * self.named(evidence) + self.weight * evidence.look + evidence.whole + self.offset

    def heat(self, patches: Patches) -> np.ndarray:
        """Return the concept's heat map [C] over the patches of one photo."""
        name, look = patches.along(np.stack([LOGIT_SCALE * self.text, self.look]))[0]
        return self.trust * (name - patches.totals[0, 0]) + self.weight * look


def text_evidence(cosines: np.ndarray, in_patches: np.ndarray | None) -> np.ndarray:
    """Return a text's zero-shot log-odds, up to a constant.

    ``cosines`` are its cosines with the photos' embeddings. ``in_patches``, of the same shape, is its log-probability
    in each photo's best patches, or None without patches.
    """
    if in_patches is None:
        return WHOLE_ONLY.whole * LOGIT_SCALE * cosines
    return Weights().whole * LOGIT_SCALE * cosines + Weights().patches * in_patches


def probability(log_odds: np.ndarray) -> np.ndarray:
    """Return the sigmoid of the log-odds, as float32 values above 0."""
    return sigmoid(np.asarray(log_odds)).astype(np.float32)


def log_odds_of(scores: np.ndarray) -> np.ndarray:
    """Return the log-odds of probabilities as float32, clipped so that they are finite."""
    inside = np.asarray(scores, np.float64).clip(1e-26, 1 - 1e-7)
    return np.log(inside / (1 - inside)).astype(np.float32)
