"""Fits the two sources of context from the training photos' true tags: co-occurrence, and a linear probe."""

import numpy as np
import torch

from gpu_hcp.core.arrays import unit
from gpu_hcp.tagging.calibrator import LowRank, Probe

SMOOTHING = 1.0
"""The count that is added to both the observed and the expected number of photos with a pair of words."""
COOCCURRENCE_RANK, PROBE_RANK = 48, 128
RIDGE = 1.0
LEAST_SPREAD = 0.05


def pointwise_mutual_information(tags: np.ndarray, related: np.ndarray) -> np.ndarray:
    """Return float32 [t, t] from ``tags`` [n, t]. Pairs that are ``related`` in the hierarchy get 0."""
    counts = tags.sum(0)
    information = np.log((tags.T @ tags + SMOOTHING) / (np.outer(counts, counts) / len(tags) + SMOOTHING))
    return np.where(related, 0, information).astype(np.float32)


def low_rank(matrix: np.ndarray, rank: int) -> LowRank:
    """Return the truncated singular value decomposition of a matrix."""
    torch.manual_seed(0)
    left, values, right = (part.numpy()[..., :rank] for part in torch.svd_lowrank(torch.tensor(matrix), rank + 16))
    return LowRank(left * values**0.5, (right * values**0.5).T.copy())


def fit_probe(embeddings: np.ndarray, tags: np.ndarray) -> Probe:
    """Fit the ridge regression from ``embeddings`` [n, d] to ``tags`` [n, t], which are from 0 to 1."""
    centre = embeddings.mean(0)
    centred = unit(embeddings - centre)
    gram = centred.T @ centred + RIDGE * np.eye(len(centre), dtype=np.float32)
    weights = np.linalg.solve(gram, centred.T @ (tags - tags.mean(0)))
    spread = tags.std(0) + LEAST_SPREAD
    left, right = low_rank(weights / spread**0.5, PROBE_RANK)  # Rare words get more of the rank than their variance.
    return Probe(centre, left, right * spread**0.5, spread)
