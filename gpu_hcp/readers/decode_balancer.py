"""Divides plain JPEGs between nvJPEG and the worker processes, by timing both on the user's own photos."""

import os
from collections.abc import Sequence

import numpy as np

from gpu_hcp.core.errors import UsageError
from gpu_hcp.readers.worker_jobs import Report

INITIAL_GPU_FRACTION = 1 / 8
"""The fraction of JPEGs that a GPU gets at first. Without a hardware decoder, it is about as fast as one CPU core."""
MIN_ROUTE_FRACTION = 1 / 32
"""The smallest fraction that the GPU or the CPU gets, so that both continue to be timed."""
_SPARE_ROOM = 1.25
"""Files vary in size, so a batch has this many times the room that files of the mean size would need."""
_TIMING_DECAY = 0.75
_FIXED_FRACTIONS = {"auto": None, "cores": 0.0, "card": 1.0}


def fixed_gpu_fraction() -> float | None:
    """Return the fraction of JPEGs that ``GPU_HCP_DECODE`` gives the GPU, or None if timing is to decide it."""
    name = os.environ.get("GPU_HCP_DECODE") or "auto"
    if name not in _FIXED_FRACTIONS:
        raise UsageError(f"GPU_HCP_DECODE is {name!r}: use {', '.join(_FIXED_FRACTIONS)}")
    return _FIXED_FRACTIONS[name]


class DecodeBalancer:
    """Estimates ``share``, the fraction of JPEGs with which the GPU and ``cores`` workers finish a batch together."""

    def __init__(self, cores: int, fixed: float | None = None) -> None:
        self._cores, self._fixed = cores, fixed is not None
        self.share = INITIAL_GPU_FRACTION if fixed is None else fixed
        self._sums, self._warm, self._bytes_per_photo = np.zeros(5), False, 0.0

    def batch_size(self, most: int, room: int) -> int:
        """Return how many photos, up to ``most``, a batch may have so that the GPU's files fit in ``room`` bytes."""
        needed = _SPARE_ROOM * self.share * self._bytes_per_photo
        return most if needed * most <= room else max(min(most, self._cores), int(room / needed))

    def learn(self, reports: Sequence[Report], gpu_seconds: float, gpu_pixels: int) -> None:
        """Update the estimates with one batch's reports, and with the GPU's time for the pixels that it decoded.

        The timings of the GPU's first batch are ignored, as they include start-up time.
        """
        if not reports:
            return
        self._bytes_per_photo = sum(each.plain_bytes for each in reports) / sum(each.photos for each in reports)
        warm, self._warm = self._warm, self._warm or gpu_pixels > 0
        if self._fixed or not warm:
            return
        self._sums *= _TIMING_DECAY
        of_workers = np.sum([(each.seconds, each.plain_seconds, each.plain_pixels) for each in reports], 0)
        self._sums += [*of_workers, gpu_seconds, gpu_pixels]
        all_seconds, cpu_seconds, cpu_pixels, seconds, pixels = self._sums.tolist()
        if cpu_pixels and pixels:
            # All three are in seconds per pixel. The overhead is all of the workers' other work.
            cpu_cost, gpu_cost = cpu_seconds / cpu_pixels, seconds / pixels
            overhead = (all_seconds - cpu_seconds) / (cpu_pixels + pixels)
            self.share = min(
                max((overhead + cpu_cost) / (self._cores * gpu_cost + cpu_cost), MIN_ROUTE_FRACTION),
                1 - MIN_ROUTE_FRACTION,
            )
