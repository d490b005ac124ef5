"""The vector type and the thread pool under the CPU kernels."""

import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from numba import TypingError, njit
from numpy.testing import assert_allclose, assert_array_equal

from gpu_hcp_kernels import simd
from gpu_hcp_kernels.planes.cpu import turns
from gpu_hcp_kernels.simd import LANES, iota, load, splat, store
from gpu_hcp_kernels.threads import run_sliced, thread_count

# half_grey's kernel calls another, whose sum of three products can be rounded in several ways.
PRINT_GREYS = """
import sys
import numpy as np
from gpu_hcp_kernels.planes import SIDE, cpu

sys.stdout.buffer.write(cpu.half_grey(np.random.default_rng(0).integers(0, 256, (1, SIDE, SIDE, 3), np.uint8)))
"""


@njit(fastmath=simd.FAST)
def operations(values, out):
    a, b = load(values, 1), load(values, LANES + 3)
    results = (
        *(a + b, a - 2, 3 * a, a / b, a < b, a <= b, a > 0.5, a >= b),
        *(simd.vabs(a), simd.vsqrt(b * b), simd.vfloor(a), simd.vmin(a, b), simd.vmax(a, -np.inf)),
        *(simd.where(a < b, a, 7), iota(), simd.vexp(4 * a), simd.vexp(splat(-1e9))),
        *(splat(simd.total(a)), splat(simd.smallest(a)), splat(simd.largest(a))),
    )
    for row, result in enumerate(results):
        store(out, row * LANES, result)


@njit
def directions(y, x, out):
    for at in range(0, len(out), LANES):
        store(out, at, turns(load(y, at), load(x, at)))


def test_each_operation_is_numpys():
    values = np.random.default_rng(0).normal(0, 3, 40).astype(np.float32)
    a, b = values[1 : LANES + 1], values[LANES + 3 : 2 * LANES + 3]
    b[:3] = a[:3]
    expected = np.broadcast_arrays(
        *(a + b, a - 2, 3 * a, a / b, a < b, a <= b, a > 0.5, a >= b),
        *(abs(a), abs(b), np.floor(a), np.minimum(a, b), a),
        *(np.where(a < b, a, 7), np.arange(LANES), np.exp(4 * a), np.exp(-87), a.sum(), a.min(), a.max()),
    )
    out = np.full((len(expected) + 1, LANES), -1, np.float32)
    operations(values, out)
    assert_allclose(out[:-1], expected, rtol=1e-5)
    assert_array_equal(out[-1], -1)


@pytest.mark.parametrize("array", [np.zeros(16), np.zeros(32, np.float32)[::2]], ids=["float64", "strided"])
def test_an_array_that_is_not_flat_float32_is_refused(array):
    with pytest.raises(TypingError):
        directions(array, array, array)


def test_turns_is_atan2():
    angle = np.arange(1600) / 1600
    y, x = np.float32([np.sin(2 * np.pi * angle), np.cos(2 * np.pi * angle)] * np.logspace(-6, 3, 1600))
    y[0] = x[0] = 0
    out = np.empty(1600, np.float32)
    directions(y, x, out)
    assert_allclose(out, angle, atol=2e-6)


def test_a_kernel_gives_the_same_bits_fresh_and_from_the_cache(tmp_path):
    def greys():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return np.frombuffer(subprocess.check_output([sys.executable, "-c", PRINT_GREYS], env=environment), np.float32)

    fresh = greys()
    assert fresh.any()
    assert list(tmp_path.rglob("*.nbc"))
    assert_array_equal(greys(), fresh)


def slices(count, grain=1):
    seen = []
    run_sliced(lambda start, stop: seen.append((start, stop, threading.get_ident())), count, grain=grain)
    return sorted(seen)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("count", "grain"), [(0, 1), (5, 1), (1000, 1), (15, 8), (100, 8)])
def test_slices_cover_each_item_once(monkeypatch, threads, count, grain):
    monkeypatch.setenv("GPU_HCP_THREADS", str(threads))
    seen = slices(count, grain)
    assert [item for start, stop, _ in seen for item in range(start, stop)] == list(range(count))
    assert all(stop - start >= min(grain, count) for start, stop, _ in seen)
    assert (len(seen) == 1) == (threads == 1 or count < 2 * grain)
    assert len(seen) > 1 or seen[0][2] == threading.get_ident()


def test_a_kernels_error_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("GPU_HCP_THREADS", "2")
    with pytest.raises(ZeroDivisionError):
        run_sliced(lambda start, stop: 1 / (8 - stop), 8)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(monkeypatch):
    monkeypatch.setenv("GPU_HCP_THREADS", "2")
    slices(100)
    child = multiprocessing.get_context("fork").Process(target=slices, args=(100,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_thread_setting_that_is_no_number_is_named_and_ignored(monkeypatch):
    monkeypatch.delenv("GPU_HCP_THREADS", raising=False)
    cores = thread_count()
    monkeypatch.setenv("GPU_HCP_THREADS", "all")
    with pytest.warns(UserWarning, match="GPU_HCP_THREADS.*'all'"):
        assert thread_count() == cores
