"""Exemplar votes on the CPU, sixteen regions at a time."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpu_hcp_kernels.alignment import aligned
from gpu_hcp_kernels.matmul.cpu import ROWS, fill_panel, multiply
from gpu_hcp_kernels.simd import LANES, kernel, load, store, vabs, vexp, vmax, vmin
from gpu_hcp_kernels.threads import run_sliced

_BLOCK = 16 * ROWS  # The number of exemplars whose margins are stored at once.


def votes(
    rows: np.ndarray, weights: np.ndarray, biases: np.ndarray, fusion: np.ndarray, concept: np.ndarray, concepts: int
) -> np.ndarray:
    if rows.shape[1] != weights.shape[1] or not len(weights) == len(biases) == fusion.shape[1] == len(concept):
        raise ValueError(f"cannot score rows {rows.shape} with weights {weights.shape} and fusion {fusion.shape}")
    if ((concept < 0) | (concept >= concepts)).any():
        raise ValueError(f"an exemplar's concept is not one of the {concepts}")
    out = np.empty((len(rows), 2, concepts), np.float32)
    arrays = map(np.ascontiguousarray, (rows, weights, biases, fusion, concept))
    run_sliced(_votes, -(-len(rows) // LANES), np.arange(len(rows)), *arrays, out)
    return out


@kernel
def _votes(
    start: int,
    stop: int,
    indices: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    fusion: np.ndarray,
    concept: np.ndarray,
    out: np.ndarray,
) -> None:
    concepts = out.shape[2]
    panel, margins, sums = aligned(rows.shape[1] * LANES), aligned(_BLOCK * LANES), aligned(2 * concepts * LANES)
    for first in range(start * LANES, stop * LANES, LANES):
        chosen = indices[first : first + LANES]
        fill_panel(rows, chosen, panel)
        sums[:] = 0
        for block in range(0, len(weights), _BLOCK):
            size = min(_BLOCK, len(weights) - block)
            for i in range(0, size, ROWS):
                multiply(panel, weights, biases, block + i, margins, i * LANES)
            for i in range(size):
                response = _softplus(load(margins, i * LANES))
                for kind in range(2):
                    target = (kind * concepts + concept[block + i]) * LANES
                    store(sums, target, load(sums, target) + response * fusion[kind, block + i])
        for lane in range(len(chosen)):
            for kind in range(2):
                for i in range(concepts):
                    out[first + lane, kind, i] = sums[(kind * concepts + i) * LANES + lane]


@register_jitable
def _softplus(x: Any) -> Any:
    """Return ``log(1 + exp(x))``, by the series of ``log(1 + t) = 2 atanh(t / (2 + t))`` for ``t = exp(-abs(x))``."""
    t = vexp(0 - vmin(vabs(x), 30))  # The limit keeps the powers below from becoming denormal, which is slow.
    ratio = t / (t + 2)
    square = ratio * ratio
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9 + square * (2 / 11)))))
    return vmax(x, 0) + ratio * series
