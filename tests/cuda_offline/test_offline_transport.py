"""The CUDA forms of EMD, Sinkhorn and the search, through the same functions that users call."""

from unittest import mock

import numpy as np
import pytest

from cuda_offline.harness import ARCHITECTURES, compile_for, simulate
from gpu_hcp.core import self_check_results, transport
from gpu_hcp.core.stages import Stage
from gpu_hcp_kernels.bounds import cuda as bounds
from gpu_hcp_kernels.emd import cuda as emd
from gpu_hcp_kernels.sinkhorn import cuda as sinkhorn
from reference import transport as reference
from transport_problems import cost_of, dense, rows_of


def on_gpu(function, *arguments, **options):
    self_check_results.known.update({("cuda:0", stage): self_check_results.Verdict() for stage in Stage})
    with mock.patch("gpu_hcp.core.kernels.resolve_device", return_value="cuda:0"):
        return function(*arguments, device="cuda", **options)


@pytest.mark.parametrize(("kind", "tied"), [("metric", False), ("asymmetric", False), ("ties", True)])
def test_emd(kind, tied):
    a, b = rows_of(5, 20, [16, 1, 9, 2, 4], 1, tied), rows_of(5, 20, [16, 1, 3, 16, 4], 2, tied)
    b[4], cost = a[4], cost_of(kind, 20)
    expected = [reference.emd(x, y, cost) for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(simulate(on_gpu, transport.emd, a, b, cost), expected, rtol=0, atol=1e-9)


def test_sinkhorn():
    a, b, cost = rows_of(3, 20, [1, 6, 18], 1), rows_of(3, 20, [5, 7, 3], 2), cost_of("asymmetric", 20)
    result = simulate(on_gpu, transport.sinkhorn, a, b, cost, epsilon=0.05, tolerance=1e-9)
    assert result.converged.all()
    expected = [reference.sinkhorn(x, y, cost, 0.05) for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(result.cost, expected, rtol=0, atol=1e-7)


def search_twice(queries, rows, ground, allowed):
    """With spans and a buffer so small that there are several of the one, and the other overflows."""
    with (
        mock.patch.multiple(bounds, FIRST_TILES=1, ROOM=2),
        mock.patch.object(bounds, "place", wraps=bounds.place) as place,
    ):
        filtered = on_gpu(transport.nearest, queries, rows, ground, 2, allowed=allowed)
        return filtered, on_gpu(transport.nearest, queries[0], rows, ground, 1), place.call_count


@pytest.mark.parametrize("kind", ["metric", pytest.param("asymmetric", marks=pytest.mark.slow)])
def test_search(kind):
    scores = rows_of(70, 8, np.arange(70) % 3 + 1, 2)
    scores[[40, 66]] = scores[5]
    rows, ground, allowed = transport.signatures_of(scores), cost_of(kind, 8), np.arange(70) % 5 < 2
    queries = rows[[5, 17]]
    distances = np.array([[reference.emd(x, y, ground) for y in dense(rows, 8)] for x in dense(queries, 8)])
    filtered, plain, uploads = simulate(search_twice, queries, rows, ground, allowed)
    np.testing.assert_array_equal(filtered[0], reference.nearest(distances.round(9), 2, allowed)[0])
    np.testing.assert_array_equal(plain[0], reference.nearest(distances.round(9), 1)[0][:1])
    assert uploads == 1


def scan_once(queries, rows, ground, limits):
    rows = bounds.place(rows.ids, rows.mass)
    scan = bounds.Scan(bounds.Queries(queries.ids, queries.mass, queries.ids, ground), rows, None)
    return scan(scan.spans[0], limits)


def test_the_scan_of_full_signatures_keeps_just_those_within_the_limit():
    rows, ground = transport.signatures_of(rows_of(9, 20, 16) ** 3), cost_of("metric", 20) / 3
    distances = np.array([reference.emd(dense(rows, 20)[0], y, ground) for y in dense(rows, 20)[1:]])
    _, row, found = simulate(scan_once, rows[0], rows[1:], ground, np.float32([np.sort(distances)[2] + 1e-5]))
    assert sorted(row) == sorted(np.argsort(distances)[:3])
    np.testing.assert_allclose(found, distances[row], rtol=0, atol=1e-9)


def example(dtype, dimensions):
    return np.zeros((2,) * dimensions, dtype)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile_and_the_warp_kernels_stay_in_registers(architecture):
    ids, mass, matrix, vector = example("i4", 2), example("f4", 2), example("f8", 2), example("f8", 1)
    flags, problems = example(bool, 1), (ids, matrix, ids, matrix, matrix)
    assert compile_for(architecture, emd.solve_pairs, *problems, vector).local_bytes == 0

    inputs = ids, mass, ids, matrix, example("f4", 3), flags, ids, mass, example("f4", 1)
    scan = compile_for(architecture, bounds.scan_tiles, 0, 1, 1, 1, *inputs, example("i4", 1), matrix)
    assert scan.local_bytes <= 8  # one value, on sm_80

    scratch = example("f8", 4), example("f8", 3)
    assert compile_for(architecture, sinkhorn.solve_pairs, *problems, 0.1, 0.1, 1, vector, flags, *scratch).ptx
