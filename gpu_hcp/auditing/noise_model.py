"""A probit regression with label noise, which tells a wrong label from one that is merely hard to predict.

A photo shows a concept with probability ``Φ(z)``, where z is linear in the evidence. A concept that it shows goes
unlabelled at the omission rate, and one that it does not show is labelled at that concept's addition rate. The weights
and the rates are fitted together, to the labels as they are.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

PRIOR_RATE = 0.025
"""Before the labels are seen, this part of the photos is expected to miss a label, and as many to have a wrong one."""
MOST_WRONG = 0.4
"""At most this part of a concept's labels is put down to noise, so that a rare one is not doubted for being rare."""
LOGITS_PER_PROBIT = 2.2
STEPS = 60


class Parameters(NamedTuple):
    """What is fitted. Each is an offset from the starting point, which trusts the held-out logits as they are."""

    weights: Tensor
    """[e + 2]: the weights that all concepts share, for each source of evidence, the logit and a constant."""
    biases: Tensor
    """[V]."""
    slopes: Tensor
    """[V]: each concept's own weight for the logit."""
    log_rates: Tensor
    """[3]: for omissions, for additions of any concept alike, and for additions in proportion to frequency."""


_VARIANCES = 0.25, 0.1, 0.01, 0.3
"""The variances of the Gaussian priors on the ``Parameters``, in order."""


class NoiseFit(NamedTuple):
    """What the model says about each pair of a photo and a concept, as float64 [n, V]."""

    shown: np.ndarray
    """The probability that the photo shows the concept, whatever its own label says."""
    odds: np.ndarray
    """The odds that the pair's label, or its lack of one, is an error."""


def fit_noise_model(logits: np.ndarray, evidence: list[np.ndarray], given: np.ndarray, known: np.ndarray) -> NoiseFit:
    """Fit the model to the labels ``given``, for the pairs that are ``known``. All arrays are [n, V].

    ``logits`` and ``evidence`` are float32, and must not depend on the pair's own label.
    """
    features = torch.from_numpy(np.stack([*(each - each.mean() for each in evidence), logits, np.ones_like(logits)]))
    labelled, counted = torch.from_numpy(given), torch.from_numpy(known)
    counts = labelled.sum(0).clamp(min=1).float()
    # A concept's own slope turns about the middle of its examples' logits and 0, which keeps it apart from its bias.
    centred = features[-2] - (features[-2] * labelled).sum(0) / counts / 2
    towards_label = torch.where(labelled, 1.0, -1.0) / LOGITS_PER_PROBIT

    def terms(fitted: Parameters) -> tuple[Tensor, Tensor, Tensor]:
        """Return each pair's z, signed to be positive where it agrees with the label, and two rates.

        They are the chances of that label if the photo agrees with it, and if it does not.
        """
        combined = features[-2] + torch.tensordot(fitted.weights, features, 1) + fitted.biases + fitted.slopes * centred
        omission, addition = _rates(fitted.log_rates, counts, len(given))
        kept, flipped = torch.where(labelled, 1 - omission, 1 - addition), torch.where(labelled, addition, omission)
        return combined * towards_label, kept, flipped

    # The variables are scaled to a similar curvature, so that L-BFGS needs only a few dozen steps.
    scales = (
        (1 + counts.sum() / 4).rsqrt() / features.flatten(1).std(1).clamp(min=1),
        (1 / _VARIANCES[1] + counts / 4).rsqrt(),
        (1 / _VARIANCES[2] + counts).rsqrt(),
        torch.full((3,), 0.3),
    )
    variables = [torch.zeros_like(scale, requires_grad=True) for scale in scales]
    optimiser = torch.optim.LBFGS(
        variables, max_iter=STEPS, history_size=10, tolerance_change=1e-3, line_search_fn="strong_wolfe"
    )

    def parameters() -> Parameters:
        return Parameters(*(variable * scale for variable, scale in zip(variables, scales, strict=True)))

    def objective() -> Tensor:
        optimiser.zero_grad()
        agreement, kept, flipped = terms(fitted := parameters())
        likelihood = torch.lerp(flipped, kept, _normal_cdf(agreement))
        penalty = sum(part.square().sum() / variance / 2 for part, variance in zip(fitted, _VARIANCES, strict=True))
        loss = penalty - (likelihood.log() * counted).sum(1).double().sum()
        loss.backward()
        return loss.detach()

    optimiser.step(objective)
    with torch.no_grad():
        agreement, kept, flipped = terms(parameters())
    agreement = agreement.double().clamp(-20, 20)
    agrees, disagrees = _normal_cdf(agreement), _normal_cdf(-agreement)
    odds = flipped * disagrees / (kept * agrees) * counted
    return NoiseFit(torch.where(labelled, agrees, disagrees).numpy(), odds.numpy())


def _rates(log_rates: Tensor, counts: Tensor, photos: int) -> tuple[Tensor, Tensor]:
    """Return the omission rate, and each concept's addition rate [V], given the ``counts`` of its labels."""
    omitted, uniform, proportional = PRIOR_RATE * log_rates.clamp(-10, 10).exp()
    omission = omitted / (omitted + (counts.sum() / photos).clamp(min=1))
    addition = (uniform / len(counts) + proportional * counts / counts.sum()) / 2
    limit = MOST_WRONG * counts / photos
    return omission, addition * limit / (addition + limit)


def _normal_cdf(values: Tensor) -> Tensor:
    """Return Φ. Unlike ``torch.special.ndtr``, this keeps its precision far below 0."""
    return torch.erfc(values * -math.sqrt(0.5)) / 2
