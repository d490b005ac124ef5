"""Exact nearest-neighbour search over signatures. Only the pairs that a lower bound cannot rule out are solved."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.kernels import kernel_device, load_kernel
from gpu_hcp.core.stages import Stage
from gpu_hcp.core.ties import TieRanks, ordered
from gpu_hcp.core.transport.entropic import TOLERANCE, solve_or_refuse
from gpu_hcp.core.transport.exact import solve_exactly
from gpu_hcp.core.transport.ground import Ground
from gpu_hcp.core.transport.signatures import Signatures

# Each metric's solver, and how far below the exact distance it can come, as a fraction of the largest cost.
# Sinkhorn's plan is within twice its tolerance of a feasible one (Altschuler, Weed and Rigollet).
_METRICS = {"emd": (solve_exactly, 0.0), "sinkhorn": (solve_or_refuse, 2 * TOLERANCE)}

_QUERIES_AT_ONCE = 64
_MOST_SOLVED = 1 << 18  # Pairs in one round.


def nearest(
    queries: Signatures,
    rows: Signatures,
    ground: Ground | ArrayLike,
    top: int,
    *,
    metric: str = "emd",
    device: str = "cpu",
    allowed: np.ndarray | None = None,
    extra: np.ndarray | None = None,
    tie_ranks: TieRanks | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest rows' numbers (int64) and distances (float64), each [queries, min(top, allowed rows)].

    The result is the same as if every pair were solved. It is sorted nearest first, with ties broken by ``tie_ranks``
    or else by row number. ``ground`` [V, V] is the distance between concepts, and ``metric`` is ``emd`` or
    ``sinkhorn``. ``allowed``, bool [rows], excludes the rows where it is false, and those may be empty. ``extra``
    [queries, rows], finite and non-negative, is added to the distances.
    """
    if metric not in _METRICS:
        raise UsageError(f"unknown metric {metric!r}: use {' or '.join(_METRICS)}")
    if not (isinstance(top, Integral) and top >= 1):
        raise UsageError(f"top must be a whole number, at least 1, not {top!r}")
    device, ground = kernel_device(device, Stage.SEARCH), Ground.of(ground)
    concepts = max(queries.concepts_needed, rows.concepts_needed)
    if concepts > ground.concepts:
        raise InputError(f"ground must cover {concepts} concepts, not {ground.concepts}")
    if allowed is not None:
        allowed = np.ascontiguousarray(allowed)
        if allowed.dtype != np.bool_ or allowed.shape != (len(rows),):
            raise InputError(f"allowed must be bool [{len(rows)}], not {allowed.dtype} {list(allowed.shape)}")
    _refuse_unusable("queries", queries.unusable)
    _refuse_unusable("rows", rows.unusable if allowed is None else rows.unusable[allowed[rows.unusable]])

    top = min(top, len(rows) if allowed is None else int(np.count_nonzero(allowed)))
    indices, distances = np.empty((len(queries), top), np.int64), np.empty((len(queries), top))
    for start in range(0, len(queries) if top else 0, _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        search = _Search(queries[block], rows, ground, top, metric, None if extra is None else extra[block], tie_ranks)
        indices[block], distances[block] = search.run(device, allowed)
    return indices, distances


def _refuse_unusable(name: str, unusable: np.ndarray) -> None:
    if len(unusable):
        raise InputError(
            f"row {unusable[0]} of {name} is no signature: its masses must not be negative, and must sum to 1"
        )


class _Search:
    """The best rows so far for a block of queries. A query's last distance is its threshold for pruning."""

    def __init__(
        self,
        queries: Signatures,
        rows: Signatures,
        ground: Ground,
        top: int,
        metric: str,
        extra: np.ndarray | None,
        tie_ranks: TieRanks | None,
    ) -> None:
        self.queries, self.rows, self.extra, self.tie_ranks = queries, rows, extra, tie_ranks
        self.solve, self.shortfall = _METRICS[metric]
        # Only the queries' own rows of the ground are read, or checked.
        used, positions = np.unique(queries.ids, return_inverse=True)
        self.positions = positions.reshape(queries.ids.shape).astype(np.int32)
        cost = np.ascontiguousarray(ground.rows(used), np.float64)
        if not (cost.min() >= 0 and cost.max() < np.inf):
            raise InputError("ground must hold distances that are finite and not negative")
        self.cost, self.unit = np.abs(cost), cost.max() or 1.0  # The kernel cannot take -0.0.
        self.indices = np.full((len(queries), top), len(rows))
        self.distances = np.full((len(queries), top), np.inf)

    def run(self, device: str, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        from gpu_hcp_kernels.bounds import Queries

        queries = Queries(self.queries.ids, self.queries.mass, self.positions, self.cost / self.unit)
        scan = load_kernel("bounds", "Scan", device)(queries, self.rows.placed_on(device), allowed)
        min_extra = np.float32(0) if self.extra is None else (self.extra.min(1) / self.unit).astype(np.float32)
        for span in scan.spans:
            query, row, bound = scan(span, self._thresholds() - min_extra)
            if self.extra is not None:
                bound = bound + self.extra[query, row] / self.unit
                near = bound <= self._thresholds()[query]
                query, row, bound = query[near], row[near], bound[near]
            self._solve_candidates(query, row, bound)
        return self.indices, self.distances

    def _thresholds(self) -> np.ndarray:
        """Return, for each query, the normalised lower bound above which a row cannot be among the best."""
        from gpu_hcp_kernels.bounds import ROUNDING

        return (self.distances[:, -1] / self.unit + ROUNDING + self.shortfall).astype(np.float32)

    def _solve_candidates(self, query: np.ndarray, row: np.ndarray, bound: np.ndarray) -> None:
        """Solve each query's candidates in rounds of doubling size, lowest bound first, and prune after each."""
        order = np.argsort(query * (1.0 + 2 * float(bound.max(initial=0))) + bound)
        query, row, bound = query[order], row[order], bound[order]
        round_size = max(self.distances.shape[1], 8)
        while len(query):
            now = _ranks(query) < round_size
            self._solve_and_merge(query[now], row[now])
            later = ~(now | (bound > self._thresholds()[query]))
            query, row, bound = query[later], row[later], bound[later]
            round_size = min(2 * round_size, _MOST_SOLVED // len(self.queries))

    def _solve_and_merge(self, query: np.ndarray, row: np.ndarray) -> None:
        """Solve these pairs, and merge them into the best rows.

        This always runs on the CPU. A GPU's scan leaves only a few pairs, and both devices then agree bit for bit.
        """
        chosen = self.rows[row]
        query_mass, mass = self.queries.mass[query].astype(np.float64), chosen.mass.astype(np.float64)
        distances = self.solve((self.positions[query], query_mass, chosen.ids, mass, self.cost), "cpu")
        if self.extra is not None:
            distances += self.extra[query, row]

        count, top = self.distances.shape
        close = distances <= self.distances[query, -1]
        query = np.concatenate([np.repeat(np.arange(count), top), query[close]])
        row = np.concatenate([self.indices.ravel(), row[close]])
        distances = np.concatenate([self.distances.ravel(), distances[close]])
        order = ordered(row, [distances, query], self.tie_ranks)
        best = order[_ranks(query[order]) < top].reshape(count, top)
        self.indices, self.distances = row[best], distances[best]


def _ranks(query: np.ndarray) -> np.ndarray:
    """Return each entry's rank among those of the same query, given sorted query numbers."""
    counts = np.bincount(query)
    return np.arange(len(query)) - (counts.cumsum() - counts)[query]
