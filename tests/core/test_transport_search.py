import subprocess
import sys

import numpy as np
import pytest

from gpu_hcp.core.errors import GpuHcpError, InputError, UsageError
from gpu_hcp.core.transport import Signatures, entropic, nearest, search, signatures_of, sinkhorn
from gpu_hcp_kernels import bounds
from gpu_hcp_kernels.bounds import cpu
from reference import transport as reference
from transport_problems import COSTS, all_distances, cost_of, dense, rows_of

CONCEPTS = 24
GROUND = cost_of("metric", CONCEPTS)


def signatures(count, seed, tied=False):
    sizes = np.random.default_rng(seed).choice([1, 2, 5, 16], count)
    return signatures_of(rows_of(count, CONCEPTS, sizes, seed, tied) ** 3)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("tied", [False, True])
def test_equals_brute_force(device, kind, tied):
    queries, rows, ground = signatures(5, 1, tied), signatures(3000, 2, tied), cost_of(kind, CONCEPTS)
    distances = all_distances(queries, rows, ground)
    for top in 1, 10, 4000:
        assert_same(nearest(queries, rows, ground, top, device=device), reference.nearest(distances, top))


def test_distances_are_those_of_a_linear_programme(device):
    queries, rows = signatures(2, 1), signatures(12, 2)
    a, b = dense(queries, CONCEPTS), dense(rows, CONCEPTS)
    expected = reference.nearest(np.array([[reference.emd(x, y, GROUND) for y in b] for x in a]), 5)
    found = nearest(queries, rows, GROUND, 5, device=device)
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-8)


def test_ties_go_to_the_lower_row(device):
    distinct = signatures_of(rows_of(50, CONCEPTS, 16))
    rows, _ = nearest(distinct[[7, 0]], distinct[np.arange(30_000) % 50], GROUND, 20, device=device)
    assert rows.tolist() == [list(range(7, 1000, 50)), list(range(0, 1000, 50))]


def test_a_batch_equals_the_loop(device, monkeypatch):
    monkeypatch.setenv("GPU_HCP_THREADS", "3")
    queries, rows = signatures(70, 1), signatures(3000, 2)
    loop = [nearest(queries[i], rows, GROUND, 4, device=device) for i in range(70)]
    assert_same(nearest(queries, rows, GROUND, 4, device=device), [*map(np.vstack, zip(*loop, strict=True))])


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
def test_only_allowed_rows_are_found(device, share):
    queries, rows = signatures(3, 1), signatures(3000, 2)
    allowed = np.random.default_rng(0).random(3000) < share
    expected = reference.nearest(all_distances(queries, rows, GROUND), 10, allowed)
    emptied = Signatures(rows.ids, rows.mass * allowed[:, None])
    assert_same(nearest(queries, emptied, GROUND, 10, device=device, allowed=allowed), expected)


def test_no_rows_and_no_queries(device):
    some = signatures(3, 1)
    assert nearest(some, some[:0], GROUND, 5, device=device)[0].shape == (3, 0)
    assert nearest(some[:0], some, GROUND, 5, device=device)[0].shape == (0, 3)


def test_sinkhorn_equals_brute_force(device):
    queries, rows = signatures_of(rows_of(3, CONCEPTS, 16, 1)), signatures(1200, 2)
    a, b = np.repeat(dense(queries, CONCEPTS), 1200, axis=0), np.tile(dense(rows, CONCEPTS), (3, 1))
    expected = reference.nearest(sinkhorn(a, b, GROUND).cost.reshape(3, 1200), 10)
    found = nearest(queries, rows, GROUND, 10, metric="sinkhorn", device=device)
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-6)


def test_an_unfinished_sinkhorn_plan_is_never_ranked(monkeypatch):
    monkeypatch.setattr(entropic, "MAX_ITERATIONS", 2)
    with pytest.raises(GpuHcpError, match=r"did not converge.*--metric emd"):
        nearest(signatures(3, 1), signatures(20, 2), GROUND, 5, metric="sinkhorn")


def test_few_rows_are_solved_even_if_the_nearest_come_last(monkeypatch):
    query, rows = signatures_of(rows_of(1, CONCEPTS, 16, 1)), signatures(20_000, 2)
    rows, solved = rows[np.argsort(-all_distances(query, rows, GROUND)[0])], []

    def counting(problems, device):
        solved.append(len(problems[0]))
        return search.solve_exactly(problems, device)

    monkeypatch.setitem(search._METRICS, "emd", (counting, 0.0))
    assert nearest(query, rows, GROUND, 10)[0].tolist() == [list(range(19_999, 19_989, -1))]
    assert sum(solved) < len(rows) / 10


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("count", [1, 20])
def test_no_bound_exceeds_the_distance(kind, count):
    queries, rows, ground = signatures(count, 1), signatures(200, 2), cost_of(kind, CONCEPTS) / 3
    distances = all_distances(queries, rows, ground)
    scan = cpu.Scan(bounds.Queries(queries.ids, queries.mass, queries.ids, ground), rows.placed_on("cpu"), None)
    (span,) = scan.spans
    for row in range(200):
        query, found, _ = scan(span, distances[:, row] + bounds.ROUNDING)
        assert query[found == row].tolist() == list(range(count))


@pytest.mark.parametrize("tiles", [0, 1, 2, 6, 30, 1024, 3907])
def test_spans_cover_each_tile_once(tiles):
    spans = bounds.growing_spans(tiles, 4, 6, 500)
    assert sorted(i * s.stride % s.tiles for s in spans for i in range(s.start, s.stop)) == list(range(tiles))
    assert all(s.stop - s.start <= 500 for s in spans)


def test_signatures_keep_the_best_with_ties_to_the_lower_concept():
    scores = np.random.default_rng(0).integers(4, size=(50, 40)) / 4
    best = np.argsort(-scores, axis=1, kind="stable")[:, :16]
    kept, found = np.take_along_axis(scores, best, axis=1), signatures_of(scores)
    np.testing.assert_array_equal(found.ids, best)
    np.testing.assert_allclose(found.mass, kept / kept.sum(axis=1, keepdims=True), rtol=1e-6)
    assert signatures_of([[1, 3]]).mass.tolist() == [[0.75, 0.25] + [0] * 14]


@pytest.mark.parametrize("damage", [[0, 0], [np.nan, 1], [2, -1], [0.5, 0.6], [np.inf, 0]])
def test_a_row_that_is_no_signature_is_an_error(damage):
    good = signatures(9, 1)
    bad = Signatures(good.ids, np.vstack([good.mass[:8], damage + [0] * 14]))
    with pytest.raises(InputError, match="row 8 of rows is no signature"):
        nearest(good, bad, GROUND, 1)
    with pytest.raises(InputError, match="row 8 of queries is no signature"):
        nearest(bad, good, GROUND, 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"top": 0}, UsageError, "top must be"),
        ({"top": 2.5}, UsageError, "top must be"),
        ({"metric": "l2"}, UsageError, "use emd or sinkhorn"),
        ({"ground": GROUND[:5, :5]}, InputError, "cover 24 concepts"),
        ({"ground": GROUND * np.nan}, InputError, "finite and not negative"),
        ({"allowed": np.ones(8, bool)}, InputError, r"allowed must be bool \[9\]"),
        ({"allowed": np.arange(9)}, InputError, r"allowed must be bool \[9\]"),
        ({"rows": Signatures(-np.ones((1, 16)), np.eye(1, 16))}, InputError, "must cover"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    rows = signatures_of(rows_of(9, CONCEPTS, 16))
    with pytest.raises(error, match=message):
        nearest(**{"queries": rows, "rows": rows, "ground": GROUND, "top": 3} | change)


def test_searching_on_the_cpu_does_not_import_torch():
    script = """
import sys
from gpu_hcp.core.transport import nearest, signatures_of
rows = signatures_of([[1, 0], [0, 1]])
print(nearest(rows[1], rows, [[0, 1], [1, 0]], 2, device="cpu")[0].tolist(), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[1, 0]] False\n"
