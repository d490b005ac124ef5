from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from gpu_hcp.core import hdf5, head_blocks
from gpu_hcp.core.heads import Priors, fit_heads
from gpu_hcp.core.metrics import annotation_metrics
from gpu_hcp.papers.feng_bhanu.context import Context
from gpu_hcp.papers.feng_bhanu.context.learned import Learned
from gpu_hcp.training.fitting import _best_refinement

NAMES = [f"word {n}" for n in range(24)]


def photos(count, seed, signal=2.0):
    """Each shows some of one scene's six concepts. The scorer is noisy, and biased by concept."""
    random = np.random.default_rng(seed)
    truth = (np.arange(24) // 6 == random.integers(4, size=(count, 1))) & (random.random((count, 24)) < 0.7)
    return expit(signal * truth + random.normal(size=truth.shape) - 2 + np.sin(np.arange(24))).astype(np.float32), truth


@pytest.fixture(scope="module")
def context():
    scores, truth = photos(600, 0)
    plain = Context.fit(NAMES, truth, scores[:0], truth[:0])
    return replace(plain, learned=Learned.fit(scores, truth, plain.hierarchy)[0])


def test_it_helps_new_photos_and_its_scores_are_probabilities(context):
    scores, truth = photos(2000, 1)
    refined = context.refine(scores, "learned")
    assert annotation_metrics(refined, truth)["f05"] > annotation_metrics(scores, truth)["f05"] + 0.1
    for low in (0.1, 0.4, 0.7):
        band = (refined > low) & (refined < low + 0.2)
        assert truth[band].mean() == pytest.approx(refined[band].mean(), abs=0.06)


def test_the_patterns_add_to_what_few_photos_can_teach(context):
    (scores, truth), (new, expected) = photos(20, 2), photos(2000, 3)
    maps = (Learned.fit(scores, truth, hierarchy)[0] for hierarchy in (context.hierarchy, None))
    with_patterns, without = (annotation_metrics(each.apply(new, np), expected)["f05"] for each in maps)
    assert with_patterns > without + 0.02


def test_its_own_validation_is_not_flattered_by_noise():
    scores, truth = photos(60, 4, signal=0)
    assert annotation_metrics(Learned.fit(scores, truth, None)[1], truth)["map"] < truth.mean() + 0.1


def test_storage_and_devices_change_nothing(context, device):
    scores = np.r_[photos(5, 5)[0], np.zeros((1, 24), np.float32), np.ones((1, 24), np.float32)]
    loaded = Context.from_state(NAMES, hdf5.decode(hdf5.encode(context.state())))
    found = loaded.refine(torch.tensor(scores, device=device), "learned").cpu().numpy()
    np.testing.assert_allclose(found, context.refine(scores, "learned"), rtol=1e-3)
    assert ((found > 0) & (found <= 1)).all()


def test_training_keeps_what_validates_best_unless_it_costs_map(context):
    def kept(*rows):
        return _best_refinement(
            context, {h: {"f05": f, "map": m} for h, (f, m) in zip(context.refinements, rows, strict=True)}
        )

    assert kept((0.5, 0.4), (0.5, 0.4), (0.49, 0.5)) == "none"
    assert kept((0.5, 0.4), (0.51, 0.4), (0.52, 0.4)) == "learned"
    assert kept((0.5, 0.4), (0.51, 0.4), (0.52, 0.3)) == "walk"


def test_a_head_is_regularised_logistic_regression(device):
    random = np.random.default_rng(0)
    inputs, evidence = random.normal(size=(3000, 5)) / 10, random.normal(3, 2, (1, 3000, 1))
    truth = random.random((3000, 1)) < expit(inputs @ random.normal(0, 9, (5, 1)) + evidence[0] - 4)
    tensors = (torch.tensor(array, device=device) for array in (np.float32(inputs), np.float32(evidence), truth))
    heads = fit_heads(*tensors, Priors(weight=0.5, bias=100, trust=100))
    expected = LogisticRegression(C=0.5, tol=1e-8, max_iter=999).fit(np.c_[inputs, 100 * evidence[0]], truth[:, 0])
    found = [*heads.weights.flatten().tolist(), heads.trust.item(), heads.biases.item()]
    assert found == pytest.approx(
        [*expected.coef_[0, :5], 100 * expected.coef_[0, 5], expected.intercept_[0]], abs=0.02
    )


def test_blocks_of_concepts_give_nearly_the_heads_of_one_fit(device, monkeypatch):
    random = np.random.default_rng(0)
    inputs, evidence = random.normal(size=(150, 6)), random.normal(size=(2, 150, 301))
    logits = inputs @ random.normal(0, 0.5, (6, 301)) + evidence[0] + random.normal(-2, 1, 301)
    truth = random.random(logits.shape) < expit(logits)
    unsure = ~truth & (random.random(logits.shape) < 0.2)
    arrays = np.float32(inputs), np.float32(evidence), truth, unsure
    inputs, evidence, truth, unsure = (torch.tensor(array, device=device) for array in arrays)
    monkeypatch.setattr(head_blocks, "BLOCK_CONCEPTS", 100)
    fits = fit_heads, head_blocks.fit_heads_in_blocks
    whole, blocked = (fit(inputs, evidence, truth, Priors(0.3, 3.0, 0.1), unsure) for fit in fits)
    for ours, expected in zip(blocked, whole, strict=True):
        torch.testing.assert_close(ours, expected, atol=0.06, rtol=0)
