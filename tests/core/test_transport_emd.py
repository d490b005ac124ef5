import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gpu_hcp.core.errors import GpuHcpError, InputError, UsageError
from gpu_hcp.core.transport import emd, exact, sinkhorn
from reference import transport as reference
from transport_problems import COSTS, cost_of, rows_of


def with_pot(a, b, cost):
    return [ot.emd2(*reference.on_support(x, y, cost)) for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("size", [16, 32])
def test_equals_pot(device, kind, tied, size):
    sizes = np.r_[np.full(size, size), 1 : size + 1]
    a, b = rows_of(2 * size, 40, sizes, 1, tied), rows_of(2 * size, 40, np.roll(sizes, 5), 2, tied)
    cost = cost_of(kind, 40)
    np.testing.assert_allclose(emd(a, b, cost, device=device), with_pot(a, b, cost), rtol=0, atol=1e-11)


@given(st.data(), st.integers(1, 7))
def test_equals_a_linear_programme(data, concepts):
    values = st.sampled_from([0, 1, 2, 3]) | st.floats(1e-3, 10)
    a, b = (data.draw(arrays(float, concepts, elements=values).filter(np.any)) for _ in "ab")
    cost = data.draw(arrays(float, (concepts, concepts), elements=values))
    assert emd([a], [b], cost, device="cpu")[0] == pytest.approx(reference.emd(a, b, cost), abs=1e-8)


def test_equal_signatures_are_at_zero(device):
    a = rows_of(200, 40, 16)
    assert not emd(a, a, cost_of("metric", 40), device=device).any()


def test_a_batch_of_mixed_sizes_equals_the_loop(device):
    sizes = np.tile([3, 16, 17, 32, 33, 70, 1], 3)
    a, b, cost = rows_of(21, 80, sizes, 1), rows_of(21, 80, np.sort(sizes), 2), cost_of("asymmetric", 80)
    batch = emd(a, b, cost, device=device)
    np.testing.assert_allclose(batch, with_pot(a, b, cost), rtol=0, atol=1e-11)
    loop = [emd([x], [y], cost, device=device)[0] for x, y in zip(a, b, strict=True)]
    np.testing.assert_allclose(batch, loop, rtol=1e-13)


def test_blocks_and_threads_keep_the_order(device, monkeypatch):
    monkeypatch.setenv("GPU_HCP_THREADS", "3")
    a, b, cost = rows_of(7, 20, 4, 1), rows_of(7, 20, 4, 2), cost_of("metric", 20)
    found = emd(np.tile(a, (3000, 1)), np.tile(b, (3000, 1)), cost, device=device)
    np.testing.assert_allclose(found, np.tile(with_pot(a, b, cost), 3000), rtol=0, atol=1e-11)


def test_an_unfinished_answer_from_pot_is_an_error(monkeypatch):
    monkeypatch.setattr(exact, "_POT_PIVOTS", 3)
    with pytest.raises(GpuHcpError, match="POT did not solve a problem of 40 by 40"):
        emd(rows_of(1, 40, 40, 1), rows_of(1, 40, 40, 2), cost_of("metric", 40))


@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1e12, 1e300])
@pytest.mark.parametrize("size", [16, 40])
def test_units_do_not_matter(device, scale, size):
    a, b, cost = rows_of(5, 40, size, 1), rows_of(5, 40, size, 2), cost_of("metric", 40)
    found = emd(a * scale, b / scale, cost * scale, device=device)
    np.testing.assert_allclose(found / scale, with_pot(a, b, cost), rtol=1e-9)


def test_takes_lists_integers_tensors_views_and_no_rows():
    import torch

    a, b, cost = [[2, 0], [1, 1]], [[0, 5], [0, 1]], [[-0.0, 3], [1, 0]]
    for convert in list, np.asfortranarray, np.float32, np.float16, torch.tensor:
        assert emd(convert(a), convert(b), convert(cost)).tolist() == [3, 1.5]
    assert emd(np.zeros((0, 2)), np.zeros((0, 2)), cost).shape == (0,)


GOOD, COST = [[1, 0], [1, 1]], [[0, 1], [1, 0]]


@pytest.mark.parametrize("solve", [emd, sinkhorn])
@pytest.mark.parametrize(
    ("a", "b", "cost", "message"),
    [
        ([[1, 0], [0, 0]], GOOD, COST, "row 1 of a is empty"),
        (GOOD, [[1, 0], [2, -1]], COST, r"b\[1, 1\] is -1"),
        ([[np.nan, 1], [1, 1]], GOOD, COST, r"a\[0, 0\] is nan"),
        ([[1, np.inf], [1, 1]], GOOD, COST, r"a\[0, 1\] is inf"),
        (GOOD, GOOD, [[0, np.nan], [1, 0]], r"cost\[0, 1\] is nan"),
        (GOOD, GOOD, [[0, 1], [-1, 0]], r"cost\[1, 0\] is -1"),
        (GOOD, GOOD, [[0, 1]], "cost must be square"),
        (GOOD, GOOD, np.eye(3), r"not \[2, 2\], \[2, 2\] and \[3, 3\]"),
        (GOOD, [[1, 0]], COST, r"not \[2, 2\], \[1, 2\]"),
        ([1, 0], [0, 1], COST, r"pass a single row as \[a\]"),
        ([[1, 0], [1]], GOOD, COST, "a must be a matrix of real numbers"),
        ([["sky", "sea"]], GOOD, COST, "a must be a matrix of real numbers"),
    ],
)
def test_bad_input_is_named(solve, a, b, cost, message):
    with pytest.raises(InputError, match=message):
        solve(a, b, cost)


def test_a_device_that_is_not_there_is_an_error():
    with pytest.raises(UsageError, match="unknown device"):
        emd(GOOD, GOOD, COST, device="gpu")
    with pytest.raises(GpuHcpError, match="cuda:99 is not available"):
        emd(GOOD, GOOD, COST, device="cuda:99")
