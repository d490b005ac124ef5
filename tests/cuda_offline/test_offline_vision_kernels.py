"""The image kernels' CUDA C: compiled for real GPUs, and run on the CPU against the CPU kernels."""

import io
import re
from difflib import SequenceMatcher

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from cuda_offline.emulator import PROGRAMS, GuardedMemory, emulated_kernel, pretend_gpu
from cuda_offline.harness import ARCHITECTURES
from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.meanshift import lab_colours
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp.papers.feng_bhanu.features.gist import crops
from gpu_hcp.papers.feng_bhanu.features.phog import edges
from gpu_hcp.papers.feng_bhanu.features.pooling import Points, pyramids
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity
from gpu_hcp_kernels.meanshift import cuda as meanshift_cuda
from needs import module, program
from pictures import BOXES, batch, faint_spiral, flat, leaves, noise, regions, winding_modes


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiles_without_warnings_or_spills(name, architecture):
    core = module("cuda.core")
    # As CuPy compiles it. The assembler refuses more shared memory or registers than a block may have.
    options = core.ProgramOptions(arch=architecture, std="c++17", ftz=True, ptxas_options="-v", no_cache=True)
    log = io.StringIO()
    core.Program(PROGRAMS[name].source, "c++", options).compile("cubin", logs=log)
    assert "warning" not in log.getvalue()
    assert set(re.findall(r"entry function '(\w+)'", log.getvalue())) == set(PROGRAMS[name].kernels)
    assert set(re.findall(r"(\d+) bytes stack frame", log.getvalue())) == {"0"}


@pytest.fixture
def compiler():
    program("g++")


@pytest.fixture
def both(compiler, capfd):
    """Gives a function's result from the CUDA kernels, and then from the CPU's."""

    def run(compute):
        with pretend_gpu(), GuardedMemory() as memory:
            found = compute()
        assert memory.rooms
        assert memory.intact()
        assert capfd.readouterr().err == ""
        return found, compute()

    return run


def pictures(*pixels):
    return batch("cpu", True, *(pixels or (leaves(0), flat(255), noise(0))))


def test_grey_and_colours(both):
    assert_allclose(*both(lambda: half_grey(pictures())), atol=1e-6)
    found, expected = both(lambda: lab_colours(pictures(leaves(0), leaves(1) // 16, flat((0, 0, 255)))))
    assert (found - expected).abs().max() <= 1
    assert (found != expected).sum() <= 5  # values within a rounding of a half


def test_modes_and_segments_are_identical(both):
    hard = torch.tensor(winding_modes().transpose(0, 3, 1, 2), dtype=torch.float32)
    colours = torch.cat([lab_colours(pictures()), hard])
    found, modes = both(lambda: run_fused("meanshift", "modes", colours))
    assert_array_equal(found, modes)
    modes = torch.cat([modes, hard])
    for part in zip(*both(lambda: run_fused("meanshift", "segments", modes)), strict=True):
        assert_array_equal(*part)


def test_edges(both):
    pixels = leaves(0), flat(255), noise(0), faint_spiral(seeded=True), faint_spiral(seeded=False)
    results = both(lambda: edges(pictures(*pixels)))
    for number in range(len(pixels)):
        planes = np.zeros((2, 2, 256 * 256))
        for plane, points in zip(planes, results, strict=True):
            x, y, word, weight = (part[number, : points.used[number]].numpy() for part in points[:4])
            spots = y.astype(int) * 256 + x
            assert (np.diff(spots) > 0).all()
            plane[:, spots] = word, weight
        differing = (np.abs(planes[0] - planes[1]) > 1e-5).any(0).sum()
        assert differing <= 0.002 * results[1].used[number]
    assert (results[0].used > 2000).tolist() == [True, False, True, True, False]


@pytest.mark.parametrize(("levels", "words"), [(1, 1000), (3, 300), (4, 20), (4, 1000)])
def test_pyramids(both, levels, words):
    random = torch.Generator().manual_seed(0)
    x, y = torch.randint(256, (2, 3, 3000), generator=random)
    word, weight = (
        torch.randint(2 * words, x.shape, generator=random),
        4 * torch.rand(x.shape, generator=random),
    )
    points, boxes = (
        Points(x, y, word, weight, torch.tensor([700, 0, 3000])),
        regions("cpu", BOXES * 3, [2, 0, 1] * 6),
    )
    found, expected = both(lambda: pyramids(points, boxes, levels, words, True))
    assert_allclose(found, expected, atol=1e-6)
    assert torch.equal(both(lambda: pyramids(points, boxes, levels, words, True))[0], found)  # in another order


def test_crops(both):
    assert_allclose(*both(lambda: crops(pictures(), regions("cpu", BOXES, [2, 0, 2, 0, 1, 2]))), atol=1e-6)


def test_self_similarity(both):
    assert_allclose(*both(lambda: self_similarity(pictures()).values), atol=1e-4)


def test_sift(both):
    halves = half_grey(pictures(leaves(0), flat(9), noise(0)))
    results = both(lambda: run_fused("sift", "describe", halves))
    assert_allclose(results[0][2], results[1][2], atol=1)
    for frames, values, used, cpu_frames, cpu_values, cpu_used in zip(*results[0], *results[1], strict=True):
        spots = [list(map(tuple, part[:, :3].tolist())) for part in (frames[:used], cpu_frames[:cpu_used])]
        matcher = SequenceMatcher(None, *spots)
        assert matcher.ratio() > 0.98  # rounding decides a near tie now and then
        for a, b, size in matcher.get_matching_blocks():
            assert_allclose(frames[a : a + size], cpu_frames[b : b + size], atol=1e-3)
            assert_allclose(values[a : a + size] ** 2, cpu_values[b : b + size] ** 2, atol=2e-4)
        assert not values[used:].any()


def test_of_equally_strong_points_the_first_are_kept(both):
    y, x = np.mgrid[:128, :128]
    dots = np.hypot(y % 6 - 3, x % 6 - 3) < 2
    dots[:4] = dots[-10:] = False
    halves = torch.tensor(np.float32(dots)[None])
    for frames, _, used in both(lambda: run_fused("sift", "describe", halves)):
        # Away from the border, every gap between four dots has the very same response.
        inner = [(y, x) for x, y in frames[0, :, :2].tolist() if min(x, y) > 20 and max(x, y) < 100]
        assert used.tolist() == [256]
        assert len(inner) > 50
        assert inner == [(y, x) for y in range(24, 100, 6) for x in range(24, 100, 6)][: len(inner)]


def test_a_wrong_tensor_is_refused_and_an_empty_batch_launches_nothing():
    good = torch.zeros(1, 3, 64, 64)
    with pretend_gpu(raw_kernel=None):
        for wrong in (good.double(), good.mT, good.to("meta")):
            with pytest.raises(TypeError, match=r"contiguous torch\.float32 tensor on cpu"):
                meanshift_cuda.PROGRAM.launch("modes", (1, 1), good, wrong)
        assert meanshift_cuda.modes(good[:0]).shape == (0, 3, 64, 64)


@pytest.mark.usefixtures("compiler")
def test_the_emulator_exposes_a_missing_or_divided_barrier():
    source = """#define KERNEL(threads) extern "C" void
KERNEL(64) reverse(int* out, int waiting) {
    __shared__ int room[64];
    room[threadIdx.x] = threadIdx.x;
    if (threadIdx.x < waiting) __syncthreads();
    out[threadIdx.x] = room[63 - threadIdx.x];
}"""

    def reverses(waiting):
        out = np.zeros(64, np.int32)
        emulated_kernel(source, "reverse")((1, 1), (64,), (np.uint64(out.ctypes.data), np.int32(waiting)))
        return out.tolist() == list(range(63, -1, -1))

    assert not reverses(waiting=0)
    with pytest.raises(RuntimeError, match="same barrier"):
        reverses(waiting=32)
    assert reverses(waiting=64)
