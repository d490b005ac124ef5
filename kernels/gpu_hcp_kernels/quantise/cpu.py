"""Vector quantisation on the CPU: a matrix product fused with its argmax."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.simd import LANES, iota, kernel, largest, load, smallest, splat, vmax, where
from gpu_hcp_kernels.threads import run_sliced

_PANEL = 2 * LANES  # centres compared at once
_POINTS = 4  # points compared at once: with two vectors each, enough sums to keep the multipliers busy


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    count, size = centres.shape
    # The nearest centre maximises x . c - |c|^2 / 2. The second term is the panel's last row.
    table = np.zeros((-(-count // _PANEL) * _PANEL, size + 1), np.float32)
    table[:count, :size], table[:count, size], table[count:, size] = (
        centres,
        -0.5 * (centres**2).sum(1),
        -np.inf,
    )
    panels = np.ascontiguousarray(table.reshape(-1, _PANEL, size + 1).transpose(0, 2, 1))
    nearest = np.empty(len(points), np.int64)
    run_sliced(_nearest, len(points), np.ascontiguousarray(points), panels, nearest, grain=256)
    return nearest


@kernel
def _nearest(start: int, stop: int, points: np.ndarray, panels: np.ndarray, nearest: np.ndarray) -> None:
    size = points.shape[1]
    for first in range(start, stop, _POINTS):
        p, q, r, s = first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
        best_p = best_q = best_r = best_s = splat(-np.inf), splat(0)
        for panel in range(len(panels)):
            offset = panel * (size + 1) * _PANEL
            p0 = q0 = r0 = s0 = load(panels, offset + size * _PANEL)
            p1 = q1 = r1 = s1 = load(panels, offset + size * _PANEL + LANES)
            for i in range(size):
                low, high = load(panels, offset + i * _PANEL), load(panels, offset + i * _PANEL + LANES)
                p0, p1 = p0 + low * points[p, i], p1 + high * points[p, i]
                q0, q1 = q0 + low * points[q, i], q1 + high * points[q, i]
                r0, r1 = r0 + low * points[r, i], r1 + high * points[r, i]
                s0, s1 = s0 + low * points[s, i], s1 + high * points[s, i]
            indices = iota() + panel * _PANEL
            best_p, best_q = _better(best_p, p0, p1, indices), _better(best_q, q0, q1, indices)
            best_r, best_s = _better(best_r, r0, r1, indices), _better(best_s, s0, s1, indices)
        nearest[p], nearest[q] = _winner(best_p), _winner(best_q)
        nearest[r], nearest[s] = _winner(best_r), _winner(best_s)


@register_jitable
def _better(best: Any, low: Any, high: Any, indices: Any) -> Any:
    """Update ``best``, each lane's best score and its centre's index, with the two halves of a panel's scores."""
    value = vmax(low, high)
    return vmax(value, best[0]), where(value > best[0], where(high > low, indices + LANES, indices), best[1])


@register_jitable
def _winner(best: Any) -> Any:
    """Return the index of the best centre over all lanes, or the lowest one in a tie."""
    return smallest(where(best[0] >= largest(best[0]), best[1], 1e9))
