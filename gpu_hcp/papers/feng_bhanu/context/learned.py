"""The learned context: a regularised map from all concepts' and patterns' scores to each concept's.

``xp`` is ``numpy`` or ``torch``, whichever made the scores.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.papers.feng_bhanu.context.calibration import logit, probability
from gpu_hcp.papers.feng_bhanu.context.patterns import Hierarchy

MAX_INPUTS = 512
"""The commonest concepts, and as many of the largest patterns, whose scores bear on all others."""
WEIGHT_VARIANCES = (0.01, 0.3, 3.0)
"""Of an input's weight, times the number of inputs. Held-out photos choose one."""
BIAS_VARIANCE = 3.0
TRUST_VARIANCE = 0.1
FOLDS = 3
MIN_PHOTOS = 10
_FLOOR = 1e-9


class Learned(NamedTuple):
    """Arrays, or their copies as tensors on a device."""

    concepts: Any
    """int64 [c]: those that are inputs."""
    members: Any
    """float32 [V, p]: 1 where a concept is in a pattern."""
    mean: Any
    """[c + p], of the inputs."""
    weights: Any
    biases: Any
    trust: Any
    """These three are ``gpu_hcp.core.heads.Heads``."""

    @classmethod
    def fit(
        cls, scores: np.ndarray, truth: np.ndarray, hierarchy: Hierarchy | None, unsure: np.ndarray | None = None
    ) -> tuple["Learned", np.ndarray]:
        """From held-out ``scores`` and bool ``truth`` [m, V], in random order. ``unsure`` pairs count neither way.

        Also gives their refined scores, each from a map that was fitted without it.
        """
        concepts = np.sort(np.argsort(-truth.sum(0), kind="stable")[:MAX_INPUTS])
        blank = cls(concepts, _members(hierarchy, truth.shape[1]), *[None] * 4)
        folds = np.arange(len(scores)) % FOLDS
        unsure = np.zeros_like(truth) if unsure is None else unsure

        def held_out(fold: int, variance: float) -> np.ndarray:
            fitted = blank._fitted(scores[folds != fold], truth[folds != fold], unsure[folds != fold], variance)
            return fitted.apply(scores[folds == fold], np)

        trials = {variance: held_out(0, variance) for variance in WEIGHT_VARIANCES}
        chosen = min(trials, key=lambda variance: _log_loss(trials[variance] * ~unsure[folds == 0], truth[folds == 0]))
        refined = np.empty_like(scores)
        for fold in range(FOLDS):
            refined[folds == fold] = held_out(fold, chosen) if fold else trials[chosen]
        return blank._fitted(scores, truth, unsure, chosen), refined

    def apply(self, scores: Any, xp: ModuleType) -> Any:
        """float32 scores [n, V] in [0, 1] to probabilities in (0, 1]."""
        inputs, evidence = self._signals(scores, xp)
        return probability((inputs - self.mean) @ self.weights + self.biases + (self.trust * evidence).sum(0), xp)

    def _signals(self, scores: Any, xp: ModuleType) -> tuple[Any, Any]:
        """The inputs [n, c + p], and a concept's evidence [3, n, V]: its own score, its patterns', and all."""
        own, pooled = xp.asarray(logit(scores, xp), dtype=xp.float32), scores @ self.members
        total = xp.log(scores.sum(1)[:, None] + _FLOOR)
        # What the rest of its patterns score, beside the photo's total. 0 for a concept that is in none.
        memberships = self.members.sum(1)
        company = xp.clip(pooled @ self.members.T - scores * memberships, 0, None) / xp.clip(memberships, 1, None)
        company = (xp.log(company + _FLOOR) - total) * (memberships > 0)
        inputs = xp.concatenate([own[:, self.concepts], xp.log(pooled + _FLOOR)], axis=1)
        return inputs, xp.stack([own, company, xp.broadcast_to(total, own.shape)])

    def _fitted(self, scores: np.ndarray, truth: np.ndarray, unsure: np.ndarray, variance: float) -> "Learned":
        import torch

        from gpu_hcp.core.heads import Priors, fit_heads

        inputs, evidence = self._signals(scores, np)
        mean, spread = inputs.mean(0), (inputs.std(0) + 0.1) * inputs.shape[1] ** 0.5
        scaled, told, true = map(torch.from_numpy, ((inputs - mean) / spread, evidence, truth))
        priors = Priors(variance, BIAS_VARIANCE, TRUST_VARIANCE)
        heads = fit_heads(scaled, told, true, priors, torch.from_numpy(unsure) if unsure.any() else None)
        weights, biases, trust = (part.numpy() for part in heads)
        return self._replace(mean=mean, weights=weights / spread[:, None], biases=biases, trust=trust)


def _members(hierarchy: Hierarchy | None, concepts: int) -> np.ndarray:
    """The distinct patterns of all levels that have two concepts or more."""
    levels = [] if hierarchy is None else [members.tocsc() for members in hierarchy.members]
    patterns = {tuple(sorted(own)) for level in levels for own in np.split(level.indices, level.indptr[1:-1])}
    largest = sorted((p for p in patterns if len(p) > 1), key=lambda p: (-len(p), p))[:MAX_INPUTS]
    members = np.zeros((concepts, len(largest)), np.float32)
    for column, pattern in enumerate(largest):
        members[list(pattern), column] = 1
    return members


def _log_loss(probabilities: np.ndarray, truth: np.ndarray) -> float:
    return -float(np.log(np.where(truth, probabilities, 1 - probabilities) + _FLOOR).sum(dtype=np.float64))
