"""Turns held-out scores and co-occurrence into the probability that each label is wrong or missing."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from gpu_hcp.auditing.cooccurrence import with_absent_labels, with_given_labels
from gpu_hcp.auditing.noise_model import NoiseFit, fit_noise_model

SINGLE_LABEL = 0.9
"""If this part of the labelled photos have exactly one label, the concepts are taken for exclusive classes."""
WITHOUT_CONTEXT = 0.25
"""The weight of the fit that ignores co-occurrence. Only it sees an error where one label has replaced its opposite."""
REPLACEMENT = 2.0
"""How much a sure wrong label raises the odds that another is missing from the same photo, and the reverse."""
MISLEADING_NAME = 0.5
"""A concept with k examples is judged wrongly, by a name that means something else, with this chance to the power k."""


class Estimates(NamedTuple):
    """Two probabilities for each pair of a photo and a concept, [n, V]."""

    shown: np.ndarray
    """That the photo shows the concept, whatever its own label says."""
    errors: np.ndarray
    """That a given label is wrong, or that an absent one is missing."""


def estimate(held_out: np.ndarray, zero_shot: np.ndarray | None, given: np.ndarray, unsure: np.ndarray) -> Estimates:
    """Estimate the errors in the labels ``given``. The pairs that are ``unsure`` are neither learned from nor errors.

    The scores are float32 from 0 to 1, the labels are bool, and all are [n, V].
    """
    logits, evidence = _logits(held_out), [] if zero_shot is None else [_logits(zero_shot)]
    by_picture, sizes = fit_noise_model(logits, evidence, given, ~unsure), given.sum(1)
    trust = 1 - MISLEADING_NAME ** given.sum(0)
    if (sizes == 1).sum() >= SINGLE_LABEL * (sizes > 0).sum():
        return Estimates(by_picture.shown, _of_classes(by_picture, given) * trust * ~unsure)
    evidence += [with_given_labels(given), with_absent_labels(given, ~given & ~unsure)]
    in_context = fit_noise_model(logits, evidence, given, ~unsure)
    odds = WITHOUT_CONTEXT * by_picture.odds + (1 - WITHOUT_CONTEXT) * in_context.odds
    any_wrong, any_missing = (_probability(odds.sum(1, where=side, keepdims=True)) for side in (given, ~given))
    odds *= 1 + REPLACEMENT * np.where(given, any_missing, any_wrong)
    return Estimates(in_context.shown, _probability(odds) * trust)


def _of_classes(fit: NoiseFit, given: np.ndarray) -> np.ndarray:
    """Return the probabilities of errors among exclusive classes.

    If a photo's class is wrong, another is missing, unless the photo shows none. So that probability is shared among
    the other classes, as far as they explain it.
    """
    errors, others = _probability(fit.odds), fit.shown * ~given
    wrong = errors.min(1, where=given, initial=1, keepdims=True) * given.any(1, keepdims=True)
    unexplained = 1 - fit.shown.max(1, where=given, initial=0, keepdims=True)
    total = np.maximum(others.sum(1, keepdims=True), unexplained).clip(1e-12)
    return np.maximum(errors, wrong * others / total)


def _logits(scores: np.ndarray) -> np.ndarray:
    return logit(scores.clip(1e-7, 1 - 1e-6))


def _probability(odds: np.ndarray) -> np.ndarray:
    return odds / (1 + odds)
