"""The distance metrics of search, and exact nearest neighbours by each, in an index or in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from gpu_hcp.core.arrays import beside, on_host, unit
from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.ties import TieRanks, least
from gpu_hcp.core.transport import Ground, Signatures, nearest, signatures_of
from gpu_hcp_kernels.threads import run_sliced

METRICS = ("emd", "sinkhorn", "l1", "cosine", "fused")
TEXT_METRICS = ("regions", "cosine")
BY_EMBEDDINGS = ("cosine", "fused", "regions")
COSINE_WEIGHT = 0.25
"""The fused distance is the EMD plus this times the cosine distance.

It was chosen on held-out training photos of two data sets.
"""
_DISTANCES_AT_ONCE = 1 << 25
_CACHED_ROWS = 1024
"""This many float32 embeddings fit in the CPU's cache, yet are enough that threads seldom wait for the GIL."""


class Scope(NamedTuple):
    """The settings of a search: how many rows to return, on which device, among which rows, and how to break ties."""

    top: int
    device: str = "cpu"
    allowed: np.ndarray | None = None
    tie_ranks: TieRanks | None = None


class Rows(Protocol):
    """The rows that are searched: a ``Catalogue`` or ``Points``."""

    def __len__(self) -> int: ...

    @property
    def signatures(self) -> Signatures: ...

    def cosine_distances(self, queries: np.ndarray, device: str, allowed: np.ndarray | None = None) -> np.ndarray:
        """Return float32 [q, rows] for embeddings [q, d]. Only the ``allowed`` rows' distances need be correct."""


@dataclass(frozen=True, eq=False)
class Points:
    """Photos in memory: scores [n, V] and, if the model has them, embeddings [n, d]. Texts have no scores."""

    scores: np.ndarray
    embeddings: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def signatures(self) -> Signatures:
        return signatures_of(self.scores)

    def cosine_distances(self, queries: np.ndarray, device: str, allowed: np.ndarray | None = None) -> np.ndarray:
        assert self.embeddings is not None
        return cosine_distances(queries, self.embeddings, device)


def check_embeddings(metric: str, space: str | None) -> None:
    """Raise UsageError if the metric needs embeddings and the model has no embedding ``space``."""
    if metric in BY_EMBEDDINGS and space is None:
        raise UsageError(
            f"the {metric} distance needs embeddings, which only a linear or zero-shot model on a backbone "
            "gives. Search by --like with --metric emd, or use such a model"
        )


def cosine_distances(queries: np.ndarray, rows: np.ndarray, device: str) -> np.ndarray:
    """Return one minus the cosine between ``queries`` [q, d] and ``rows`` [n, d], as float32 [q, n].

    Stored embeddings are rounded, so they are normalised again.
    """
    unit_queries = unit(queries.astype(np.float32))
    if device == "cpu":
        cosines = np.empty((len(unit_queries), len(rows)), np.float32)
        buffer = np.empty((_CACHED_ROWS, rows.shape[1]), np.int32)
        for start in range(0, len(rows), _CACHED_ROWS):
            block = widened(rows[start : start + _CACHED_ROWS], buffer)
            cosines[:, start : start + _CACHED_ROWS] = unit_queries @ block.T / np.sqrt(np.vecdot(block, block))
    else:
        import torch

        device_rows = torch.tensor(rows, device=device).float()
        cosines = on_host(beside(unit_queries, device_rows) @ device_rows.T / device_rows.norm(dim=1))
    return np.maximum(1 - cosines, 0, out=cosines)


def l1_distances(queries: Signatures, rows: Signatures) -> np.ndarray:
    """Return float32 [queries, rows], from 0 to 2: twice the mass that two signatures do not have in common."""
    dense = np.zeros((len(queries), max(queries.concepts_needed, rows.concepts_needed)), np.float32)
    np.add.at(dense, (np.arange(len(queries))[:, None], queries.ids), queries.mass)
    shared = np.empty((len(queries), len(rows)), np.float32)

    def fill(first: int, end: int) -> None:
        for start in range(first, end, 4 * _CACHED_ROWS):
            chunk = slice(start, min(start + 4 * _CACHED_ROWS, end))
            for query, masses in enumerate(dense):
                shared[query, chunk] = np.einsum("rc->r", np.minimum(masses.take(rows.ids[chunk]), rows.mass[chunk]))

    run_sliced(fill, len(rows), grain=16 * _CACHED_ROWS)
    return np.maximum(2 - 2 * shared, 0, out=shared)


def widened(values: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Convert to float32, in the int32 ``buffer`` if the values are float16.

    Shifting the bits of a finite float16 is exact, and many times faster than NumPy's own cast.
    """
    if values.dtype != np.float16:
        return values.astype(np.float32, copy=False)
    bits = buffer[: len(values)]
    bits[...] = values.view(np.int16)
    bits <<= 13
    bits &= ~0x70000000
    return np.multiply(bits.view(np.float32), np.float32(2.0**112), out=bits.view(np.float32))


def nearest_by(
    metric: str, queries: Points, rows: Rows, ground: Callable[[], Ground], scope: Scope
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's nearest rows and their distances, both [queries, top], exactly and by any metric.

    ``ground`` is called only for the metrics that need a ground distance.
    """
    top, device, allowed, tie_ranks = scope
    by_transport = partial(nearest, top=top, device=device, allowed=allowed, tie_ranks=tie_ranks)
    if metric in ("emd", "sinkhorn"):
        return by_transport(queries.signatures, rows.signatures, ground(), metric=metric)
    step, parts = max(1, _DISTANCES_AT_ONCE // len(rows)), []
    for start in range(0, len(queries), step):
        if metric == "l1":
            distances = l1_distances(queries.signatures[start : start + step], rows.signatures)
        else:
            assert queries.embeddings is not None
            device_name = checked_device(device, [Stage.SCORERS])
            distances = rows.cosine_distances(queries.embeddings[start : start + step], device_name, allowed)
        if metric != "fused":
            chosen = np.arange(len(rows)) if allowed is None else np.flatnonzero(allowed)
            nearest_rows = np.array([least(row[chosen], chosen, top, tie_ranks) for row in distances])
            parts.append((nearest_rows, np.take_along_axis(distances, nearest_rows, 1).astype(np.float64)))
        else:
            distances *= COSINE_WEIGHT
            chunk = queries.signatures[start : start + step]
            parts.append(by_transport(chunk, rows.signatures, ground(), extra=distances))
    nearest_rows, distances = map(np.concatenate, zip(*parts, strict=True))
    return nearest_rows, distances
