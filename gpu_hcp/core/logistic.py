"""Platt scaling: many one-variable logistic regressions, fitted at once."""

import numpy as np
from scipy.special import expit

NEWTON_STEPS = 12
MIN_SLOPE = 1e-2


def fit_platt(values: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``slope`` and ``offset`` [k] such that ``expit(slope * values + offset)`` predicts ``truth``.

    ``values`` and ``truth`` (bool) are [n, k]. Slopes are positive, so each map keeps the ranking.
    Platt's smoothed targets keep the fit finite on separable columns.
    """
    positives = truth.sum(0)
    negatives = len(truth) - positives
    target = np.where(truth, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    centre, spread = values.mean(0), values.std(0) + 1e-6
    x = (values - centre) / spread
    slope = np.full(x.shape[1], MIN_SLOPE)
    offset = np.log((positives + 1) / (negatives + 1))
    for _ in range(NEWTON_STEPS):
        p = expit(slope * x + offset)
        error, weight = p - target, p * (1 - p)
        g_slope, g_offset = (error * x).sum(0), error.sum(0)
        h_slope, h_both, h_offset = (weight * x * x).sum(0) + 1e-3, (weight * x).sum(0), weight.sum(0) + 1e-3
        step = (h_offset * g_slope - h_both * g_offset) / (h_slope * h_offset - h_both**2)
        # Bounded steps stand in for a line search; the offset follows the slope's actual step.
        step = np.minimum(np.clip(step, -1, 1), slope - MIN_SLOPE)
        slope = slope - step
        offset = offset - np.clip((g_offset - h_both * step) / h_offset, -2, 2)
    return slope / spread, offset - slope * centre / spread
