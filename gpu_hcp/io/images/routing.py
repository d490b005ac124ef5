"""Shares plain JPEGs between a card's decoder and the cores, by timing both on the user's own photos."""

import os
from collections.abc import Sequence

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.io.images.pieces import Report

FIRST_SHARE = 1 / 8
"""Small, as a card whose hardware decoder is missing is about as fast as one core."""
LEAST_SHARE = 1 / 32
"""Of either route, so that both go on being timed."""
_MEMORY = 0.75
_FIXED = {"auto": None, "cores": 0.0, "card": 1.0}


def fixed_share() -> float | None:
    """The card's, if ``GPU_HCP_DECODE`` settles it."""
    name = os.environ.get("GPU_HCP_DECODE") or "auto"
    if name not in _FIXED:
        raise UsageError(f"GPU_HCP_DECODE is {name!r}: use {', '.join(_FIXED)}")
    return _FIXED[name]


class Router:
    """``share`` is the card's. With it, the card and ``cores`` workers would finish a batch together."""

    def __init__(self, cores: int, fixed: float | None = None) -> None:
        self._cores, self._fixed = cores, fixed is not None
        self.share = FIRST_SHARE if fixed is None else fixed
        self._sums, self._warm = np.zeros(5), False

    def learn(self, reports: Sequence[Report], card_seconds: float, card_pixels: int) -> None:
        """From one batch. The card's first is left out, as it includes starting the decoder."""
        warm, self._warm = self._warm, self._warm or card_pixels > 0
        if self._fixed or not (warm and reports):
            return
        self._sums *= _MEMORY
        self._sums += [*np.sum([report[1:] for report in reports], 0), card_seconds, card_pixels]
        all_seconds, core_seconds, core_pixels, seconds, pixels = self._sums.tolist()
        if core_pixels and pixels:
            core, card = core_seconds / core_pixels, seconds / pixels
            other = (all_seconds - core_seconds) / (core_pixels + pixels)
            self.share = min(max((other + core) / (self._cores * card + core), LEAST_SHARE), 1 - LEAST_SHARE)
