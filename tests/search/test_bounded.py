"""The first pass's bounds are true, and searching by bounds finds what measuring every row finds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.core.arrays import unit
from gpu_hcp.search import bounded
from gpu_hcp.search.distances import Scope


@pytest.mark.parametrize(
    ("estimate", "widths"), [(bounded._cosines, [1, 2, 33, 768, 4096]), (bounded._compiled_cosines, [16, 768, 4096])]
)
def test_an_estimate_is_within_the_margin(estimate, widths):
    random = np.random.default_rng(0)
    for width in widths:
        # Zeros, subnormal values and ones are the extremes. The flat query adds up their errors, all of one sign.
        rows = random.normal(size=(41, width)) * 10.0 ** random.integers(-7, 1, (41, width))
        stored = unit(np.concatenate([rows, np.eye(1, width), -np.eye(1, width), np.ones((1, width))])).astype("<f2")
        exact = unit(stored.astype(float))
        for query in unit(np.concatenate([np.ones((1, width)), exact[::10]])).astype(np.float32):
            for chosen in (np.arange(len(stored)), np.array([0, 5, 6, 42, 43])):
                error = estimate(query[None], stored, chosen)[:, 0] - exact[chosen] @ query
                assert np.abs(error).max() < bounded.margin(width)


@given(st.integers(0, 999), st.integers(1, 300), st.integers(1, 40), st.sampled_from([0, 2, 50]))
def test_bounds_give_the_exact_nearest_and_no_row_is_measured_twice(seed, count, top, slack):
    random, measured = np.random.default_rng(seed), []
    distances = random.integers(40, size=count).astype(np.float32)
    bounds = distances - random.integers(slack + 1, size=count).astype(np.float32)
    bounds[random.random(count) < 0.2] = distances[random.random(count) < 0.1] = np.inf
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounded, "FIRST_ROWS", 2)
        patch.setattr(bounded, "_GROWTH", 3)
        scope = Scope(top, tie_ranks=np.negative)
        rows, found = bounded.nearest_within(bounds, lambda rows: measured.extend(rows) or distances[rows], scope)
    usable = np.flatnonzero(np.isfinite(bounds + distances))
    expected = sorted(usable, key=lambda row: (distances[row], -row))[:top]
    assert (rows.tolist(), found.tolist()) == (expected, distances[expected].tolist())
    assert len(set(measured)) == len(measured)


def test_rows_that_the_bound_rules_out_are_not_measured():
    distances, measured = np.linspace(0, 1, 10_000, dtype=np.float32), []
    bounded.nearest_within(distances - 0.05, lambda rows: measured.extend(rows) or distances[rows], Scope(10))
    assert 500 < len(measured) < 520
