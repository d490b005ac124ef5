"""The learned context: a regularised logistic regression from all concept and pattern scores to each concept.

There are V concepts, of which c are inputs, and p patterns. ``xp`` is the array library of the scores:
``numpy`` or ``torch``.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpu_hcp.papers.feng_bhanu.context.calibration import logit, probability
from gpu_hcp.papers.feng_bhanu.context.patterns import Hierarchy

MAX_INPUTS = 512
"""The regression's inputs are at most this many of the commonest concepts, and as many of the largest patterns."""
WEIGHT_VARIANCES = (0.01, 0.3, 3.0)
"""Candidates for the prior variance of an input's weight, times the number of inputs. Held-out photos choose one."""
BIAS_VARIANCE, TRUST_VARIANCE = 3.0, 0.1
"""The variances of the Gaussian priors on ``biases`` and ``trust``."""
FOLDS = 3
MIN_PHOTOS = 10
"""A learned context is fitted only from this many labelled photos on."""
_FLOOR = 1e-9


class Learned(NamedTuple):
    """The parameters of the learned context, as NumPy arrays or as tensors on one device."""

    concepts: Any
    """int64 [c]: the concepts whose scores are inputs."""
    members: Any
    """float32 [V, p]: 1 where a concept belongs to a pattern."""
    mean: Any
    """[c + p]: the mean of each input."""
    weights: Any
    biases: Any
    """With ``weights``, each concept's linear function of the inputs."""
    trust: Any
    """[3, 1, V]: each concept's weight for the three kinds of evidence in ``_signals``."""

    @classmethod
    def fit(
        cls, scores: np.ndarray, truth: np.ndarray, hierarchy: Hierarchy | None, unsure: np.ndarray | None = None
    ) -> tuple["Learned", np.ndarray]:
        """Fit the regression to held-out ``scores`` and bool ``truth`` [m, V], whose rows are in random order.

        Pairs marked in ``unsure`` count as neither positive nor negative. The second result holds the cross-validated
        refined scores [m, V]: each row comes from a regression that was fitted without it.
        """
        concepts = np.sort(np.argsort(-truth.sum(0), kind="stable")[:MAX_INPUTS])
        unfitted = cls(concepts, _members(hierarchy, truth.shape[1]), *[None] * 4)
        folds = np.arange(len(scores)) % FOLDS
        unsure = np.zeros_like(truth) if unsure is None else unsure

        def held_out(fold: int, variance: float) -> np.ndarray:
            fitted = unfitted._fitted(scores[folds != fold], truth[folds != fold], unsure[folds != fold], variance)
            return fitted.apply(scores[folds == fold], np)

        trials = {variance: held_out(0, variance) for variance in WEIGHT_VARIANCES}
        chosen = min(trials, key=lambda variance: _log_loss(trials[variance] * ~unsure[folds == 0], truth[folds == 0]))
        refined = np.empty_like(scores)
        for fold in range(FOLDS):
            refined[folds == fold] = held_out(fold, chosen) if fold else trials[chosen]
        return unfitted._fitted(scores, truth, unsure, chosen), refined

    def apply(self, scores: Any, xp: ModuleType) -> Any:
        """Map float32 scores [n, V] in [0, 1] to probabilities in (0, 1]."""
        inputs, evidence = self._signals(scores, xp)
        return probability((inputs - self.mean) @ self.weights + self.biases + (self.trust * evidence).sum(0), xp)

    def _signals(self, scores: Any, xp: ModuleType) -> tuple[Any, Any]:
        """Return the inputs [n, c + p] and the evidence [3, n, V] for each concept.

        The three kinds of evidence are the concept's own score, the scores of its patterns, and the photo's total
        score.
        """
        logits, pooled = xp.asarray(logit(scores, xp), dtype=xp.float32), scores @ self.members
        total = xp.log(scores.sum(1)[:, None] + _FLOOR)
        # The score of the other concepts in a concept's patterns, relative to the photo's total. It is 0 for a concept
        # that is in no pattern.
        memberships = self.members.sum(1)
        neighbours = xp.clip(pooled @ self.members.T - scores * memberships, 0, None) / xp.clip(memberships, 1, None)
        neighbours = (xp.log(neighbours + _FLOOR) - total) * (memberships > 0)
        inputs = xp.concatenate([logits[:, self.concepts], xp.log(pooled + _FLOOR)], axis=1)
        return inputs, xp.stack([logits, neighbours, xp.broadcast_to(total, logits.shape)])

    def _fitted(self, scores: np.ndarray, truth: np.ndarray, unsure: np.ndarray, variance: float) -> "Learned":
        """Return a copy whose parameters are fitted with the given prior ``variance`` of the weights."""
        import torch

        from gpu_hcp.core.head_blocks import fit_heads_in_blocks
        from gpu_hcp.core.heads import Priors

        inputs, evidence = self._signals(scores, np)
        mean, spread = inputs.mean(0), (inputs.std(0) + 0.1) * inputs.shape[1] ** 0.5
        scaled, evidence_tensor, targets = map(torch.from_numpy, ((inputs - mean) / spread, evidence, truth))
        priors = Priors(variance, BIAS_VARIANCE, TRUST_VARIANCE)
        ignored = torch.from_numpy(unsure) if unsure.any() else None
        heads = fit_heads_in_blocks(scaled, evidence_tensor, targets, priors, ignored)
        weights, biases, trust = (part.numpy() for part in heads)
        return self._replace(mean=mean, weights=weights / spread[:, None], biases=biases, trust=trust)


def _members(hierarchy: Hierarchy | None, concepts: int) -> np.ndarray:
    """Return the membership matrix [V, p] of the largest distinct patterns of any level with two concepts or more."""
    levels = [] if hierarchy is None else [members.tocsc() for members in hierarchy.members]
    patterns = {tuple(sorted(indices)) for level in levels for indices in np.split(level.indices, level.indptr[1:-1])}
    largest = sorted((p for p in patterns if len(p) > 1), key=lambda p: (-len(p), p))[:MAX_INPUTS]
    members = np.zeros((concepts, len(largest)), np.float32)
    for column, pattern in enumerate(largest):
        members[list(pattern), column] = 1
    return members


def _log_loss(probabilities: np.ndarray, truth: np.ndarray) -> float:
    return -float(np.log(np.where(truth, probabilities, 1 - probabilities) + _FLOOR).sum(dtype=np.float64))
