"""Fits a logistic head for every concept at once. The linear scorer and the learned context both use it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

STEPS = 50
_NO_ERROR = -50.0
"""The logit at which a pair that is not true adds nothing to the loss."""


class Priors(NamedTuple):
    """Variances of the Gaussian priors on what is a concept's own. With no example, that stays near 0."""

    weight: float
    bias: float
    trust: float = 0.0
    """Of its departure from the trust that all concepts share, for evidence of deviation 1."""


class Heads(NamedTuple):
    """``logits = inputs @ weights + biases + (trust * evidence).sum(0)``"""

    weights: Tensor
    """[d, V]."""
    biases: Tensor
    """[V]."""
    trust: Tensor
    """[e, 1, V]."""


def fit_heads(inputs: Tensor, evidence: Tensor, truth: Tensor, priors: Priors, unsure: Tensor | None = None) -> Heads:
    """The most probable heads, from ``inputs`` [n, d], each concept's ``evidence`` [e, n, V] and bool ``truth``.

    Pairs that are ``unsure``, and so not true, count neither way.
    L-BFGS works on variables that are scaled to a like curvature, so that a few dozen steps are enough.
    """
    (count, concepts), target = truth.shape, truth.float()
    spread, centre = torch.std_mean(evidence, (1, 2), correction=0, keepdim=True)
    spread += 1e-3
    # A layer of ones gives all concepts a common bias, from which their own are measured.
    layers = F.pad((evidence - centre) / spread, (0, 0, 0, 0, 0, 1), value=1)
    inputs = inputs * priors.weight**0.5
    deviations = inputs.new_tensor([priors.trust] * len(evidence) + [priors.bias]).sqrt()[:, None]
    positives = target.sum(0)
    curvature = positives * (count - positives) / count + 0.25
    scales = (
        (1 + curvature * inputs.square().mean(0)[:, None]).rsqrt(),
        (1 + curvature * deviations.square()).rsqrt(),
        curvature.sum().rsqrt().expand(len(layers), 1),
    )
    start = ((positives.sum() + 0.5) / (count * concepts - positives.sum() + 0.5)).log()
    variables = [scale.new_zeros(scale.shape) for scale in scales]

    def objective() -> Tensor:
        weights, own, common = values = [part * scale for part, scale in zip(variables, scales, strict=True)]
        logits = torch.addmm(start, inputs, weights)
        for layer, trust in zip(layers, common + own * deviations, strict=True):
            logits.addcmul_(layer, trust)
        if unsure is not None:
            logits.masked_fill_(unsure, _NO_ERROR)
        errors = logits.sigmoid().sub_(target)
        by_trust = torch.stack([(layer * errors).sum(0) for layer in layers])
        gradients = inputs.T @ errors, by_trust * deviations, by_trust.sum(1, keepdim=True)
        for variable, gradient, value, scale in zip(variables, gradients, values, scales, strict=True):
            variable.grad = (gradient + value) * scale
        loss = F.softplus(logits).addcmul_(logits, target, value=-1).sum(1).double().sum()
        return loss + sum(value.square().sum() for value in values) / 2

    torch.optim.LBFGS(variables, max_iter=STEPS, history_size=8, line_search_fn="strong_wolfe").step(objective)
    weights, own, common = (part * scale for part, scale in zip(variables, scales, strict=True))
    trust = (common + own * deviations)[:, None]
    biases = start + trust[-1, 0] - (trust[:-1] * centre / spread).sum((0, 1))
    return Heads(weights * priors.weight**0.5, biases, trust[:-1] / spread)
