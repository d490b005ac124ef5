"""Vector quantisation on the CPU, sixteen points at a time.

The nearest centre c to a point x is the one with the highest score, x . c - |c|^2 / 2. A lower bound on the distance is
thus an upper bound on the score.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.alignment import aligned
from gpu_hcp_kernels.compaction.cpu import append_lanes
from gpu_hcp_kernels.matmul.cpu import ROWS, fill_panel, multiply
from gpu_hcp_kernels.simd import LANES, kernel, load, splat, store, total, vmax, vsqrt, where
from gpu_hcp_kernels.threads import run_sliced

_AXES = 4 * ROWS
_MANY_POINTS, _MANY_CENTRES = 256, 512
"""With fewer points or centres than these, the bounds cost more than they save."""
_BOUNDED_SIZES = range(96, 257, LANES)
"""The dimensions for which bounds are used. Shorter vectors are cheap to compare, and longer ones summarise badly."""
_SLACK = 1e-4
"""The rounding error that is allowed for, as a fraction of the squared lengths."""


class _Summaries(NamedTuple):
    """A codebook's summaries, which are taken relative to its mean."""

    mean: np.ndarray
    """[d]"""
    axes: np.ndarray
    """[_AXES, d], orthonormal."""
    centres: np.ndarray
    """[k, _AXES + 1]"""
    biases: np.ndarray
    """[k]: minus half of each centre's squared length, raised by the slack."""


def nearest_centres(points: np.ndarray, centres: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
    points, centres = np.ascontiguousarray(points), np.ascontiguousarray(centres)
    chosen = np.arange(len(points)) if wanted is None else np.flatnonzero(wanted)
    nearest, panels, (count, size) = np.zeros(len(points), np.int64), -(-len(chosen) // LANES), centres.shape
    if len(points) >= _MANY_POINTS and count >= _MANY_CENTRES and size in _BOUNDED_SIZES:
        summaries = _summarise(centres.tobytes(), size)
        run_sliced(_search_bounded, panels, points, chosen, centres, *summaries, nearest, grain=16)
    else:
        run_sliced(_search_all, panels, points, chosen, centres, -0.5 * (centres**2).sum(1), nearest, grain=16)
    return nearest


@lru_cache(maxsize=4)
def _summarise(codebook: bytes, size: int) -> _Summaries:
    """Return the summaries of a codebook, which is passed as bytes so that every batch finds them in the cache."""
    centres = np.frombuffer(codebook, np.float32).reshape(-1, size)
    mean = centres.mean(0)
    centred = (centres - mean).astype(np.float64)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_AXES:].T
    leading = centred @ axes.T
    summaries = np.column_stack([leading, np.linalg.norm(centred - leading @ axes, axis=1)])
    biases = (_SLACK - 0.5) * (centred**2).sum(1)
    return _Summaries(mean, *(np.ascontiguousarray(part, np.float32) for part in (axes, summaries, biases)))


@kernel
def _search_all(
    start: int,
    stop: int,
    points: np.ndarray,
    chosen: np.ndarray,
    centres: np.ndarray,
    biases: np.ndarray,
    nearest: np.ndarray,
) -> None:
    panel, scores = aligned(points.shape[1] * LANES), aligned((len(centres) + ROWS) * LANES)
    for first in range(start * LANES, stop * LANES, LANES):
        rows = chosen[first : first + LANES]
        fill_panel(points, rows, panel)
        store(panel, 0, _score(panel, centres, biases, scores))
        for lane in range(len(rows)):
            nearest[rows[lane]] = panel[lane]


@kernel
def _search_bounded(
    start: int,
    stop: int,
    points: np.ndarray,
    chosen: np.ndarray,
    centres: np.ndarray,
    mean: np.ndarray,
    axes: np.ndarray,
    summaries: np.ndarray,
    biases: np.ndarray,
    nearest: np.ndarray,
) -> None:
    panel, summary = aligned(points.shape[1] * LANES), aligned((_AXES + 1) * LANES)
    bounds, candidates = aligned((len(centres) + ROWS) * LANES), np.empty((len(centres) + 1) * LANES, np.uint32)
    guesses, least, zeros = aligned(LANES), aligned(LANES), np.zeros(_AXES, np.float32)
    for first in range(start * LANES, stop * LANES, LANES):
        rows = chosen[first : first + LANES]
        fill_panel(points, rows, panel)
        squares = _summarise_panel(panel, mean, axes, zeros, summary)
        # The centre with the best bound is usually the nearest. Only those whose bounds reach its score can beat it.
        store(guesses, 0, _score(summary, summaries, biases, bounds))
        store(least, 0, splat(np.inf))
        for lane in range(len(rows)):
            least[lane] = _squared_distance(points, rows[lane], centres, np.int64(guesses[lane]))
        needed = squares * (0.5 - _SLACK) - load(least, 0) * 0.5
        count = 0
        for offset in range(0, len(centres) * LANES, LANES):
            count = append_lanes(candidates, count, offset, load(bounds, offset) >= needed)
        store(least, 0, splat(np.inf))
        for i in range(count):
            centre, lane = np.int64(candidates[i]) // LANES, np.int64(candidates[i]) % LANES
            if lane < len(rows):
                distance = _squared_distance(points, rows[lane], centres, centre)
                if distance < least[lane]:
                    least[lane], nearest[rows[lane]] = distance, centre


@register_jitable
def _score(panel: Any, centres: Any, biases: Any, scores: Any) -> Any:
    """Fill ``scores`` with a vector for each centre, and return the index of the first best one in each lane."""
    best, winner, index = splat(-np.inf), splat(0), splat(0)
    for first in range(0, len(centres), ROWS):
        multiply(panel, centres, biases, first, scores, first * LANES)
    for offset in range(0, len(centres) * LANES, LANES):
        score = load(scores, offset)
        winner, best, index = where(score > best, index, winner), vmax(score, best), index + 1
    return winner


@register_jitable
def _summarise_panel(panel: Any, mean: Any, axes: Any, zeros: Any, summary: Any) -> Any:
    """Subtract the mean from the panel's points, write their summaries, and return their squared lengths."""
    squares = splat(0)
    for i in range(len(mean)):
        centred = load(panel, i * LANES) - mean[i]
        store(panel, i * LANES, centred)
        squares += centred * centred
    for first in range(0, _AXES, ROWS):
        multiply(panel, axes, zeros, first, summary, first * LANES)
    rest = squares * (1 + _SLACK)
    for offset in range(0, _AXES * LANES, LANES):
        rest -= load(summary, offset) * load(summary, offset)
    store(summary, _AXES * LANES, vsqrt(vmax(rest, 0)))
    return squares


@register_jitable
def _squared_distance(points: Any, point: int, centres: Any, centre: int) -> Any:
    size, squares = points.shape[1], splat(0)
    for i in range(0, size, LANES):
        gap = load(points, point * size + i) - load(centres, centre * size + i)
        squares += gap * gap
    return total(squares)
