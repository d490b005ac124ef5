"""Scores every labelled photo with a linear model that was fitted without it, or any copy of it."""

from typing import NamedTuple

import numpy as np
import torch

from gpu_hcp.auditing.parts import by_rarest_label
from gpu_hcp.core.arrays import on_host
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.tagging.linear import AT_ONCE, Linear

FOLDS = 5
FOLDS_OF_MANY, MANY_PHOTOS = 3, 5000
"""With so many photos, fewer folds are as accurate, in half the time."""


class Copies(NamedTuple):
    """Which photos have the same embedding, as the copies of a file do."""

    originals: np.ndarray
    """int64 [m]: the first photo of each group."""
    group: np.ndarray
    """int64 [n]: each photo's group."""

    @classmethod
    def among(cls, examples: Examples) -> "Copies":
        embeddings = np.ascontiguousarray(on_host(examples.features.whole))
        as_bytes = embeddings.view(f"V{embeddings[0].nbytes}")[:, 0]
        return cls(*np.unique(as_bytes, return_index=True, return_inverse=True)[1:])


def held_out_scores(examples: Examples, copies: Copies) -> np.ndarray:
    """Return cross-validated scores, float32 [n, V]. Only originals are fitted to, and a copy gets its original's.

    The folds are stratified, so that a rare concept's other examples are in the training folds.
    """
    distinct = examples[torch.from_numpy(copies.originals)]
    labels = [np.flatnonzero(row).tolist() for row in on_host(distinct.truth)]
    order = torch.from_numpy(by_rarest_label(labels, np.random.default_rng(0)))
    folds = FOLDS if len(order) < MANY_PHOTOS else FOLDS_OF_MANY
    scores = np.empty(distinct.truth.shape, np.float32)
    for fold in range(folds):
        is_held_out = torch.arange(len(order)) % folds == fold
        scorer = Linear.fit(distinct[order[~is_held_out]], Options())
        for photos in order[is_held_out].split(AT_ONCE):
            scores[photos.numpy()] = on_host(scorer.score(distinct.features[photos]))
    return scores[copies.group]
