import numpy as np
import ot
import pytest

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.transport import emd, sinkhorn
from reference import transport as reference
from transport_problems import COSTS, cost_of, rows_of


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("epsilon", [5.0, 0.1])
def test_equals_the_textbook_iteration(device, kind, epsilon):
    a, b, cost = rows_of(4, 50, [1, 5, 16, 40], 1), rows_of(4, 50, [7, 1, 16, 50], 2), cost_of(kind, 50)
    result = sinkhorn(a, b, cost, epsilon=epsilon, tolerance=1e-9, device=device)
    assert result.converged.all()
    expected = [reference.sinkhorn(x, y, cost, epsilon) for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(result.cost, expected, rtol=0, atol=1e-7)


def test_equals_pot(device):
    a, b, cost = rows_of(8, 16, 16, 1), rows_of(8, 16, 16, 2), cost_of("metric", 16)
    a, b = a / a.sum(axis=1, keepdims=True), b / b.sum(axis=1, keepdims=True)
    expected = [ot.sinkhorn2(x, y, cost, 0.05, numItermax=50_000, stopThr=1e-9) for x, y in zip(a, b, strict=True)]
    found = sinkhorn(a, b, cost, epsilon=0.05, tolerance=1e-9, device=device)
    np.testing.assert_allclose(found.cost, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("tied", [False, True])
def test_is_close_to_the_exact_distance(device, kind, tied):
    a, b, cost = rows_of(200, 40, 16, 1, tied), rows_of(200, 40, 16, 2, tied), cost_of(kind, 40)
    b[:20], b[20:40] = a[:20], a[20:40] * (1 + 0.01 * b[20:40])  # copies and near copies converge slowest
    result, exact = sinkhorn(a, b, cost, epsilon=0.005, device=device), emd(a, b, cost)
    assert result.converged.all()
    assert (np.abs(result.cost - exact) <= np.maximum(0.02 * exact, 0.002)).all()


def test_an_epsilon_whose_kernel_would_underflow(device):
    a, b, cost = rows_of(20, 30, 10, 1), rows_of(20, 30, 10, 2), 1000 * cost_of("metric", 30)
    result = sinkhorn(a, b, cost, epsilon=0.01, device=device)
    assert result.converged.all()
    np.testing.assert_allclose(result.cost, emd(a, b, cost), rtol=1e-3)


def test_convergence_is_reported_for_each_pair(device):
    a, b = rows_of(2, 30, [1, 16], 1), rows_of(2, 30, [1, 16], 2)
    result = sinkhorn(a, b, cost_of("metric", 30), max_iterations=10, device=device)
    assert result.converged.tolist() == [True, False]
    assert np.isfinite(result.cost).all()


def test_a_batch_equals_the_loop(device):
    sizes = np.tile([2, 16, 40], 20)
    a, b, cost = rows_of(60, 40, sizes, 1), rows_of(60, 40, np.sort(sizes), 2), cost_of("metric", 40)
    loop = [sinkhorn([x], [y], cost, device=device).cost[0] for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(sinkhorn(a, b, cost, device=device).cost, loop, rtol=1e-9)


@pytest.mark.parametrize("name", ["epsilon", "tolerance", "max_iterations"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", None])
def test_bad_settings_are_named(name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        sinkhorn([[1]], [[1]], [[0]], **{name: value})
