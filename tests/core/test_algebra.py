import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.core.kernels import load_kernel
from gpu_hcp.core.small_matrices import inverses, leading_axes

LIBRARIES = st.sampled_from([np.asarray, torch.from_numpy])


@given(st.integers(0, 999), st.integers(6, 40), st.sampled_from([1e-12, 1.0, 1e12]), LIBRARIES)
def test_leading_axes_are_orthonormal_and_hold_nearly_what_eigenvectors_do(seed, size, scale, library):
    random = np.random.default_rng(seed)
    turns = np.linalg.qr(random.normal(size=(3, size, size)))[0]
    values = 0.6 ** np.arange(size)
    matrices = (scale * (turns * values) @ turns.mT).astype(np.float32)
    axes = np.asarray(leading_axes(library(matrices.copy()), 5))
    np.testing.assert_allclose(axes @ axes.mT, np.tile(np.eye(5), (3, 1, 1)), atol=1e-3)
    assert np.einsum("nii->n", axes @ matrices @ axes.mT).min() > 0.93 * scale * values[:5].sum()


@pytest.mark.parametrize("rank", [0, 1])
def test_too_low_a_rank_gives_finite_axes(rank):
    assert np.isfinite(leading_axes(np.full((1, 8, 8), rank, np.float32), 6)).all()


@given(st.integers(0, 999), st.integers(1, 24), LIBRARIES)
def test_inverses_agree_with_lapack(seed, size, library):
    tall = np.random.default_rng(seed).normal(size=(2, 96, size))
    found = inverses(library((tall.mT @ tall).astype(np.float32)))
    np.testing.assert_allclose(found, np.linalg.inv(tall.mT @ tall), atol=1e-6)


@pytest.mark.parametrize("size", [1, 7, 33, 48, 96])
def test_the_kernels_find_eigenvectors_and_inverses(size, gpu):
    turns = np.linalg.qr(np.random.default_rng(size).normal(size=(2, size, size))).Q
    matrices = (turns * (0.2 ** np.arange(size) + 1e-4)) @ turns.mT
    on_gpu, count = torch.tensor(matrices, dtype=torch.float32, device=gpu), min(size, 3)
    axes = load_kernel("small_matrices", "leading_axes", gpu)(on_gpu, count).cpu().numpy()
    np.testing.assert_allclose(np.abs(axes @ turns[..., :count]), np.tile(np.eye(count), (2, 1, 1)), atol=0.02)
    np.testing.assert_allclose(axes, leading_axes(matrices, count), atol=1e-3)
    assert load_kernel("small_matrices", "leading_axes", gpu)(0 * on_gpu, count).isfinite().all()
    if size <= 48:
        inverted = load_kernel("small_matrices", "inverses", gpu)(on_gpu).cpu().numpy()
        np.testing.assert_allclose(inverted @ matrices, np.tile(np.eye(size), (2, 1, 1)), atol=0.01)
