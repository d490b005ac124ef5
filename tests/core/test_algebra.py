import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gpu_hcp.core.arrays import leading_axes, solved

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
def test_solving_agrees_with_lapack(seed, size, library):
    random = np.random.default_rng(seed)
    tall, values = random.normal(size=(2, 96, size)), random.normal(size=(2, size, 7))
    found = solved(*(library(each.astype(np.float32)) for each in (tall.mT @ tall, values)))
    np.testing.assert_allclose(found, np.linalg.solve(tall.mT @ tall, values), atol=1e-6)
