"""Scoring with ensembles of exemplar SVMs, against the formula in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit

from gpu_hcp.features.extractor import Features
from gpu_hcp.papers.feng_bhanu.exemplar import ExemplarEnsembles
from gpu_hcp_kernels.ensemble.cpu import votes

CONCEPTS = 4


def problem(photos, exemplars, device="cpu"):
    """Random features and ensembles. The second concept has no exemplars."""
    random = np.random.default_rng(exemplars)
    values, used = random.standard_normal((photos, 5, 37), np.float32), random.random((photos, 5)) < 0.6
    used[:, 0] = True
    weights, biases, fusion, offsets = (
        random.standard_normal(shape, np.float32) / 5
        for shape in ((exemplars, 37), exemplars, (2, exemplars), CONCEPTS)
    )
    concept = np.sort(random.choice([0, 2, 3], exemplars))
    tensors = [torch.tensor(part, device=device) for part in (values, used, weights, biases, concept, fusion, offsets)]
    return Features(*tensors[:2]), ExemplarEnsembles(*tensors[2:])


@pytest.mark.parametrize(("photos", "exemplars"), [(13, 203), (1, 5), (2, 0), (0, 7)])
def test_scores_equal_the_formula(device, photos, exemplars):
    features, scorer = problem(photos, exemplars, device)
    state, logits = scorer.state(), np.empty((photos, CONCEPTS))
    for photo in range(photos):
        regions = features.values[photo, features.used[photo]].cpu().numpy().astype(float)
        responses = np.logaddexp(0, regions @ state["weights"].T + state["biases"])
        weighted = state["fusion"][0] * responses[0] + state["fusion"][1] * responses.mean(0)
        logits[photo] = state["offsets"] + np.bincount(state["concept"], weighted, CONCEPTS)
    assert_allclose(scorer.score(features).cpu(), expit(logits), atol=2e-6)


def test_a_batch_has_the_same_bits_as_a_loop():
    features, scorer = problem(13, 203)
    arguments = [scorer.state()[name] for name in ("weights", "biases", "fusion", "concept")]
    rows = features.values.flatten(0, 1).numpy()
    alone = [votes(row[None], *arguments, CONCEPTS)[0] for row in rows]
    assert np.array_equal(votes(rows, *arguments, CONCEPTS), alone)


def test_responses_are_softplus_over_its_whole_range():
    margins, one = np.float32([*np.linspace(-25, 25, 1001), -1e4, 1e4]), np.ones((2, 1), np.float32)
    found = votes(margins[:, None], one[:1], 0 * one[0], one, np.zeros(1, np.int64), 1)
    assert_allclose(found[:, 0, 0], np.logaddexp(0, margins.astype(float)), rtol=5e-6, atol=1e-12)


def test_inconsistent_ensembles_are_refused():
    features, scorer = problem(2, 7)
    with pytest.raises(ValueError, match="not one of the 4"):
        replace(scorer, concept=scorer.concept + CONCEPTS).score(features)
    with pytest.raises(ValueError, match="cannot score"):
        replace(scorer, weights=scorer.weights[:, 1:]).score(features)
