"""A cascade of lower bounds on the earth mover's distance, for searching many signatures.

A signature is a distribution over at most 16 of the V concepts, and each is one row of ``ids`` and ``mass``.

    scan = Scan(queries, place(ids, mass), allowed)
    for span in scan.spans:
        query, row, bound = scan(span, limits)

ids, mass  int32 and float32 [n, 16], C-contiguous; ids are below 65,536, and each allowed row sums to 1
place      copies them to the device in its preferred layout; the result serves any number of scans
allowed    bool [n]: the rows to consider, or None for all
limits     float32 [q]: the largest distance of interest for each query
returns    the span's (query, row) pairs whose bound is within their query's limit, in any order, as int64, int64
           and a float that is at most ``ROUNDING`` above the distance

The spans cover each row once. They grow, and each is spread evenly over the rows, so a caller that
lowers its limits between spans tests most rows against a tight limit, however the rows are ordered.

The bounds are tight only for a metric but hold for any cost, so a ground distance that is a metric only
up to rounding cannot lose a neighbour.

The coarse bound takes two look-ups for each concept of the row. Mass that the query has at the same
concept costs nothing, and the rest must come from the query's nearest other concept or further.

The fine bound cancels shared mass. Each concept of one side takes as its potential the cost to the
nearest concept where the other side has mass left over; the other side then takes the largest
potentials that stay feasible. By duality their value is a lower bound. The larger of the two directions is used.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

SIZE = 16

ROUNDING = 1e-5
"""The tolerance of a bound. It is a float32 sum of 32 terms of total magnitude at most 2, so its error is below 5e-6.
"""


class Queries(NamedTuple):
    """The signatures of q queries, and the cost from each of their U distinct concepts to all V concepts."""

    ids: np.ndarray  # int32 [q, 16]
    mass: np.ndarray  # float32 [q, 16]
    positions: np.ndarray  # int32 [q, 16]: each concept's row in ``cost``
    cost: np.ndarray  # float64 [U, V]: between 0 and 1, with no sign bit set


class Span(NamedTuple):
    """A subset of the rows, in tiles of adjacent rows: tile ``i * stride % tiles`` for each i in [start, stop)."""

    start: int
    stop: int
    stride: int
    tiles: int


def growing_spans(tiles: int, first: int, growth: int, max_size: int) -> list[Span]:
    """Cover the tiles with spans of ``first`` tiles, then ``growth`` times as many each time, up to ``max_size``."""
    stride = round(0.618034 * tiles)  # the golden ratio spreads any run of multiples most evenly
    while gcd(stride, tiles) > 1:
        stride += 1
    spans, start, size = [], 0, first
    while start < tiles:
        size = max(1, min(size, max_size, tiles - start))
        spans.append(Span(start, start + size, stride, tiles))
        start, size = start + size, growth * size
    return spans


def costs_by_query(queries: Queries) -> np.ndarray:
    """Return float32 [q, 16, V]: the cost from each query concept to every concept, or 2 where it has no mass."""
    costs = queries.cost.astype(np.float32)[queries.positions]
    costs[queries.mass == 0] = 2
    return costs


def coarse_tables(costs: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``slope`` and ``free``, float32 [q, V].

    Moving mass x to a concept costs at least ``slope * (x - free)``.
    """
    local = costs == 0
    return np.where(local, np.float32(1), costs).min(axis=1), np.einsum("qkv,qk->qv", local, mass)
