"""A cascade of lower bounds on the earth mover's distance, over many signatures.

    scan = Scan(queries, place(ids, mass), allowed)
    for span in scan.spans:
        query, row, bound = scan(span, limits)

ids, mass  int32 and float32 [n, 16], C-contiguous; ids are below 65,536, and each allowed row sums to 1
place      puts them where the device reads them; its result serves any number of scans
allowed    bool [n], or None for all
limits     float32 [q]
returns    the span's pairs whose bound is within their query's limit, in any order: int64, int64 and a
           float that is at most ``ROUNDING`` above the distance

The spans cover each row once. They grow, and each is spread evenly over the rows, so a caller that
lowers its limits between them meets most rows with a tight one, however the rows are ordered.

The bounds are tight only for a metric but hold for any cost, so a ground distance that is a metric only
up to rounding cannot lose a neighbour.

The coarse bound takes two look-ups for each concept of the row. Mass that the query has at the same
concept comes free, and the rest from the query's nearest other concept at best.

The fine bound cancels shared mass. Each concept of one side takes as its potential the cost to the
nearest concept where the other side has mass left over; the other side then takes the largest
potentials that stay feasible. By duality their value is a bound. The better direction counts.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

SIZE = 16

ROUNDING = 1e-5
"""Each bound is a float32 sum of 32 terms whose sizes add up to 2 at most: an error below 5e-6."""


class Queries(NamedTuple):
    ids: np.ndarray  # int32 [q, 16]
    mass: np.ndarray  # float32 [q, 16]
    positions: np.ndarray  # int32 [q, 16]: each concept's row in ``cost``
    cost: np.ndarray  # float64 [U, V]: between 0 and 1, with no sign bit set


class Span(NamedTuple):
    """For each i from ``start`` to ``stop``, the tile of adjacent rows numbered ``i * stride % tiles``."""

    start: int
    stop: int
    stride: int
    tiles: int


def growing_spans(tiles: int, first: int, growth: int, most: int) -> list[Span]:
    """Spans of ``first`` tiles, then ``growth`` times as many each time, up to ``most``."""
    stride = round(0.618034 * tiles)  # the golden ratio spreads any run of multiples most evenly
    while gcd(stride, tiles) > 1:
        stride += 1
    spans, start, size = [], 0, first
    while start < tiles:
        size = max(1, min(size, most, tiles - start))
        spans.append(Span(start, start + size, stride, tiles))
        start, size = start + size, growth * size
    return spans


def costs_by_query(queries: Queries) -> np.ndarray:
    """float32 [q, 16, V], from each concept of each query; 2 where it has no mass."""
    costs = queries.cost.astype(np.float32)[queries.positions]
    costs[queries.mass == 0] = 2
    return costs


def coarse_tables(costs: np.ndarray, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """float32 [q, V] each: bringing mass x to a concept costs at least ``slope * (x - free)``."""
    local = costs == 0
    return np.where(local, np.float32(1), costs).min(axis=1), np.einsum("qkv,qk->qv", local, mass)
