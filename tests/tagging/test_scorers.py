"""Every scorer learns, on every kind of features, and the exemplar SVMs reach liblinear's optimum."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import gpu_hcp
from gpu_hcp.core.logistic import fit_platt
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.names import METHODS, scorer_class
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.papers.feng_bhanu.generative import Generative
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars

TRAINED = [method for method in METHODS if method != "zero-shot"]


@pytest.mark.parametrize(
    ("method", "features"),
    [
        ("exemplar-svm", "classic"),
        ("exemplar-svm", "backbone"),
        ("generative", "gist,phog"),
        ("generative", "backbone"),
        ("apriori-conf", "blobs"),
        ("apriori-dd", "backbone"),
        ("linear", "blobs"),
        ("linear", "backbone"),
    ],
)
def test_it_beats_the_prior_and_scores_the_same_once_saved(method, features, backbone, scenes, device, tmp_path):
    features = backbone if features == "backbone" else features
    model = gpu_hcp.train(scenes / "train.json", method=method, features=features, refine="none", device=device)
    measured = gpu_hcp.evaluate(scenes / "test.json", model).metrics
    assert measured["map"] > model.validation["prior"]["map"] + 0.3

    photos = sorted((scenes / "images").iterdir())[::7]
    _, scores = model.scores(photos)
    assert ((scores > 0) & (scores <= 1)).all()
    model.save(tmp_path / "m.h5")
    again = gpu_hcp.Model.load(tmp_path / "m.h5", device)
    np.testing.assert_allclose(again.scores(photos[::-1], batch_size=5)[1][::-1], scores, atol=0.02)


@pytest.mark.cuda
@pytest.mark.parametrize("method", TRAINED)
@pytest.mark.parametrize(("here", "there"), [("cpu", "cuda:0"), ("cuda:0", "cpu")])
def test_a_model_gives_the_same_tags_on_the_other_device(method, here, there, backbone, scenes, tmp_path, monkeypatch):
    # Of nine concepts, a photo's fourth and fifth have scores near 0, whose order bfloat16 changes on any device.
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")
    features = backbone if method == "linear" else None
    gpu_hcp.train(scenes / "train.json", method=method, features=features, device=here).save(tmp_path / "m.h5")
    first, second = (gpu_hcp.Model.load(tmp_path / "m.h5", on).annotate(scenes / "images") for on in (here, there))
    shared = [len(dict(a.tags).keys() & dict(b.tags).keys()) / 5 for a, b in zip(first, second, strict=True)]
    assert np.mean(shared) >= 0.98


@pytest.mark.parametrize("method", TRAINED)
@given(st.integers(0, 99), st.sampled_from([1, 2, 12]), st.booleans())
def test_degenerate_examples_give_finite_scores(method, seed, count, flat):
    """Concepts that are in every photo or in none, photos with no concept, and features that never vary."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.nn.functional.normalize(torch.randn(count, 3, 8, generator=generator), dim=2) * (not flat)
    features = Features(values, torch.tensor([True, True, False]).repeat(count, 1))
    truth = torch.rand(count, 4, generator=generator) < torch.tensor([0, 0.3, 0.7, seed % 2])
    scorer = scorer_class(method).fit(Examples.without_boxes(list("abcd"), features, truth, object()), Options())
    scores = scorer.score(features)
    assert scores.shape == truth.shape
    assert ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.parametrize("fused", [True, False], ids=["kernel", "torch"])
@pytest.mark.parametrize("costs", [(10.0, 0.1), (0.5, 0.01), (100.0, 1.0)])
def test_exemplars_reach_the_objective_of_liblinear(fused, costs, device):
    random = np.random.default_rng(0)
    rows = random.normal(size=(900, 20)) + 2 * random.normal(size=(9, 20)).repeat(100, 0)
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    exemplars, groups = np.array([3, 50, 150, 199]), np.array([0, 0, 1, 1])
    negatives = np.arange(900) // 100 != np.arange(2)[:, None]
    problem = (torch.from_numpy(array).to(device) for array in (rows, exemplars, groups, negatives))
    found = train_exemplars(*problem, costs, fused=fused and device == "cpu").cpu().numpy()
    for weights, exemplar, group in zip(found, exemplars, groups, strict=True):
        x = np.pad(np.vstack([rows[exemplar], rows[negatives[group]]]), ((0, 0), (0, 1)), constant_values=1)
        y = np.where(np.arange(len(x)) == 0, 1, -1)
        svm = LinearSVC(loss="hinge", fit_intercept=False, class_weight={1: costs[0], -1: costs[1]}, max_iter=10**6)
        ours, theirs = (
            w @ w / 2 + np.where(y > 0, *costs) @ np.maximum(0, 1 - y * (x @ w))
            for w in (weights, svm.fit(x, y).coef_[0])
        )
        assert ours == pytest.approx(theirs, rel=0.01)


def test_the_generative_matrix_is_the_kernel_density_of_equation_3():
    """Two far clusters: a region's concepts are those of the training regions around it."""
    noise = 0.01 * torch.randn(80, 2, generator=torch.Generator().manual_seed(0))
    values = torch.tensor([[1.0, 0], [0, 1.0]]).repeat_interleave(40, 0) + noise
    truth = torch.tensor([[1, 1, 0], [0, 0, 1]]).repeat_interleave(40, 0).bool()
    scorer = Generative.fit(Examples.without_boxes(list("abc"), Features.of_whole(values), truth, None), Options())
    expected = torch.tensor([[0.5, 0.5, 0], [0, 0, 1]])
    torch.testing.assert_close(scorer.score(Features.of_whole(torch.eye(2))), expected, atol=0.05, rtol=0)


def test_platt_scaling_is_logistic_regression():
    random = np.random.default_rng(0)
    values = random.normal(5, 3, (5000, 2))
    truth = random.random(values.shape) < 1 / (1 + np.exp(-(values * [0.5, 1.5] - [4, 6])))
    for column, (slope, offset) in enumerate(zip(*fit_platt(values, truth), strict=True)):
        expected = LogisticRegression(C=1e6).fit(values[:, [column]], truth[:, column])
        assert (slope, offset) == pytest.approx((expected.coef_[0, 0], expected.intercept_[0]), rel=0.02)
