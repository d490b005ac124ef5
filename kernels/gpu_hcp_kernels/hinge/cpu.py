"""Dual coordinate descent with shrinking (Hsieh and others, 2008) on each exemplar's hard negatives."""

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.hinge import MINED
from gpu_hcp_kernels.simd import LANES, kernel, load, splat, store, total
from gpu_hcp_kernels.threads import run_sliced

_MAX_EPOCHS = 200
_LEVELS = 256  # The number of bins in the histogram that finds the hardest negatives without sorting.


def improve(
    features: np.ndarray,
    exemplars: np.ndarray,
    scores: np.ndarray,
    costs: tuple[float, float],
    duals: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
) -> None:
    """Improve each SVM until an epoch's estimate of the duality gap is under ``tolerance`` times the dual objective."""
    run_sliced(_improve, len(exemplars), features, exemplars, scores, costs, duals, weights, tolerance)


@kernel
def _improve(
    start: int,
    stop: int,
    features: np.ndarray,
    exemplars: np.ndarray,
    scores: np.ndarray,
    costs: tuple[float, float],
    duals: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
) -> None:
    rows = np.empty(len(features) + 1, np.int64)
    for i in range(start, stop):
        count = _mine(scores[i], duals[i], exemplars[i], rows)
        _descend(features, rows[:count], exemplars[i], costs, duals[i], weights[i], tolerance)


@kernel
def _mine(scores: np.ndarray, duals: np.ndarray, positive: int, rows: np.ndarray) -> int:
    """List the working set in ``rows`` and return its size. Negatives at -1 or less already clear the margin."""
    count, hardest, easiest = 0, np.float32(-1), np.float32(np.inf)
    for row in range(len(scores)):
        rows[count] = row
        count += (scores[row] > -1) | (duals[row] > 0) | (row == positive)
    if count <= MINED:
        return count
    for row in rows[:count]:
        hardest, easiest = (
            max(hardest, scores[row]),
            min(easiest, scores[row] if scores[row] > -1 else easiest),
        )
    scale = (_LEVELS - 1) / max(hardest - easiest, 1e-9)
    histogram = np.zeros(_LEVELS, np.int64)
    for row in rows[:count]:
        if scores[row] > -1 and duals[row] == 0:
            histogram[int((hardest - scores[row]) * scale)] += 1
    floor = hardest - (np.searchsorted(np.cumsum(histogram), MINED) + 1) / scale
    kept = 0
    for row in rows[:count]:
        rows[kept] = row
        kept += (scores[row] >= floor) | (duals[row] > 0) | (row == positive)
    return kept


@register_jitable(inline="always")
def _products(features: np.ndarray, first: int, weights: np.ndarray) -> tuple[float, float]:
    """Return the dot products of the row at flat offset ``first`` with the weights and with itself."""
    score = squared_norm = splat(0)
    for offset in range(0, len(weights), LANES):
        value = load(features, first + offset)
        score, squared_norm = score + value * load(weights, offset), squared_norm + value * value
    return total(score), total(squared_norm)


@kernel
def _descend(
    features: np.ndarray,
    rows: np.ndarray,
    positive: int,
    costs: tuple[float, float],
    duals: np.ndarray,
    weights: np.ndarray,
    tolerance: float,
) -> None:
    """Run coordinate descent on one exemplar's working set ``rows``, updating ``duals`` and ``weights`` in place."""
    size, active, dual_sum = len(weights), len(rows), duals[rows].sum()
    state, shrink_above = np.uint64(positive), np.inf
    for _ in range(_MAX_EPOCHS):
        gap = steepest = 0.0
        is_full_pass, position = active == len(rows), 0
        while position < active:
            # Each epoch has a new random order, seeded only by the exemplar so that threading cannot change results.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = position + int((state >> np.uint64(32)) * np.uint64(active - position) >> np.uint64(32))
            row, rows[other] = rows[other], rows[position]
            rows[position] = row
            sign, cost = (1.0, costs[0]) if row == positive else (-1.0, costs[1])
            score, squared_norm = _products(features, row * size, weights)
            slack, dual = 1 - sign * score, duals[row]
            new_dual = np.float32(min(max(dual + slack / squared_norm, 0), cost))
            gap += cost * max(slack, 0) - dual * slack
            if new_dual != dual:
                steepest, duals[row], dual_sum = max(steepest, abs(slack)), new_dual, dual_sum + new_dual - dual
                step = splat(sign * (new_dual - dual))
                for offset in range(0, size, LANES):
                    store(weights, offset, load(weights, offset) + step * load(features, row * size + offset))
            elif abs(slack) > shrink_above:
                active -= 1
                rows[position], rows[active] = rows[active], row
                continue
            position += 1
        shrink_above = steepest
        if gap <= tolerance * (dual_sum - 0.5 * _products(weights, 0, weights)[0]):
            if is_full_pass:
                return
            active, shrink_above = len(rows), np.inf
