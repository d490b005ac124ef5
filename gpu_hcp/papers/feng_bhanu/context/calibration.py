"""Calibrates scores to probabilities with one increasing function for all concepts, so that rankings are preserved.

``xp`` is the array library of the scores: ``numpy`` or ``torch``.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

# Outside these ranges a logit is compressed logarithmically. On input, that stops scores of exactly 0 or 1 from
# dominating the fit. On output, it stops distinct scores from all rounding to 0 or 1 in float32.
INPUT_RANGE = (-12.0, 12.0)
OUTPUT_RANGE = (-60.0, 6.0)
SMALLEST_SCORE = float(np.finfo(np.float32).tiny)


class Calibration(NamedTuple):
    """Platt scaling of a score's logit."""

    slope: float
    offset: float

    @classmethod
    def fit(cls, scores: np.ndarray, truth: np.ndarray) -> "Calibration":
        """Fit the scaling to ``scores`` in [0, 1] and bool ``truth``, both [m, V]."""
        from gpu_hcp.core.logistic import fit_platt

        slope, offset = fit_platt(logit(scores, np).reshape(-1, 1), truth.reshape(-1, 1))
        return cls(float(slope[0]), float(offset[0]))

    def apply(self, scores: Any, xp: ModuleType) -> Any:
        """Map scores in [0, 1] to float32 probabilities in (0, 1]."""
        return probability(self.slope * logit(scores, xp) + self.offset, xp)


def probability(logits: Any, xp: ModuleType) -> Any:
    """Return the float32 sigmoid of the logits, after compressing those outside ``OUTPUT_RANGE``."""
    return xp.asarray(1 / (1 + xp.exp(-_compress(logits, *OUTPUT_RANGE, xp))), dtype=xp.float32)


def logit(scores: Any, xp: ModuleType) -> Any:
    """Return the float64 logits of scores in [0, 1], compressed outside ``INPUT_RANGE``."""
    # float64 keeps rounding from swapping the order of two float32 scores.
    inside = xp.clip(xp.asarray(scores, dtype=xp.float64), 1e-46, 1 - 2**-25)
    return _compress(xp.log(inside / (1 - inside)), *INPUT_RANGE, xp)


def _compress(values: Any, low: float, high: float, xp: ModuleType) -> Any:
    """Leave values between ``low`` and ``high`` unchanged, and compress any excess with asinh."""
    inside = xp.clip(values, low, high)
    return inside + xp.asinh(values - inside)
