"""Fits a logistic regression for every concept at once, for the linear scorer and the learned context."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

STEPS = 50
_IGNORED_LOGIT = -50.0
"""The logit at which a negative pair adds nothing to the loss."""


class Priors(NamedTuple):
    """Variances of the Gaussian priors on each concept's own parameters, which stay near 0 if it has no examples."""

    weight: float
    bias: float
    trust: float = 0.0
    """The variance of a concept's offset from the evidence weight that all share, for standardised evidence."""


class Heads(NamedTuple):
    """The fitted parameters: ``logits = inputs @ weights + biases + (trust * evidence).sum(0)``."""

    weights: Tensor
    """[d, V]."""
    biases: Tensor
    """[V]."""
    trust: Tensor
    """[e, 1, V]: the weight of each type of evidence for each concept."""


def fit_heads(inputs: Tensor, evidence: Tensor, truth: Tensor, priors: Priors, unsure: Tensor | None = None) -> Heads:
    """Return the maximum a posteriori heads for features ``inputs`` [n, d] and bool labels ``truth`` [n, V].

    ``evidence`` [e, n, V] holds further features that are specific to each concept. Pairs marked in ``unsure`` [n, V]
    must be false in ``truth``, and are left out of the loss. The variables are preconditioned to a similar curvature,
    so that L-BFGS needs only a few dozen steps.
    """
    (count, concepts), target = truth.shape, truth.float()
    spread, centre = torch.std_mean(evidence, (1, 2), correction=0, keepdim=True)
    spread += 1e-3
    # A layer of ones gives all concepts a shared bias, and each concept learns an offset from it.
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
    base_logit = ((positives.sum() + 0.5) / (count * concepts - positives.sum() + 0.5)).log()
    variables = [scale.new_zeros(scale.shape) for scale in scales]

    def objective() -> Tensor:
        weights, offsets, shared = values = [part * scale for part, scale in zip(variables, scales, strict=True)]
        logits = torch.addmm(base_logit, inputs, weights)
        for layer, trust in zip(layers, shared + offsets * deviations, strict=True):
            logits.addcmul_(layer, trust)
        if unsure is not None:
            logits.masked_fill_(unsure, _IGNORED_LOGIT)
        errors = logits.sigmoid().sub_(target)
        by_trust = torch.stack([(layer * errors).sum(0) for layer in layers])
        gradients = inputs.T @ errors, by_trust * deviations, by_trust.sum(1, keepdim=True)
        for variable, gradient, value, scale in zip(variables, gradients, values, scales, strict=True):
            variable.grad = (gradient + value) * scale
        loss = F.softplus(logits).addcmul_(logits, target, value=-1).sum(1).double().sum()
        return loss + sum(value.square().sum() for value in values) / 2

    torch.optim.LBFGS(variables, max_iter=STEPS, history_size=8, line_search_fn="strong_wolfe").step(objective)
    weights, offsets, shared = (part * scale for part, scale in zip(variables, scales, strict=True))
    trust = (shared + offsets * deviations)[:, None]
    biases = base_logit + trust[-1, 0] - (trust[:-1] * centre / spread).sum((0, 1))
    return Heads(weights * priors.weight**0.5, biases, trust[:-1] / spread)
