"""The statistics of ``audit``, on simulated scores whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import expit, ndtr

from gpu_hcp.auditing import cooccurrence, parts
from gpu_hcp.auditing.errors import estimate
from gpu_hcp.auditing.noise_model import fit_noise_model
from reference import audit as reference


def simulated(photos, concepts, seed=0):
    """Each pair's probit, and whether the photo shows the concept."""
    random = np.random.default_rng(seed)
    probits = random.normal(-1.5, 3, (photos, concepts)).astype(np.float32)
    return probits, random.random(probits.shape) < ndtr(probits), random


def errors_in(scores, given, unsure=None):
    return estimate(scores.astype(np.float32), None, given, np.zeros_like(given) if unsure is None else unsure).errors


def test_cooccurrence_leaves_out_the_photo_itself():
    given = np.random.default_rng(0).random((30, 6)) < [0, 0.05, 0.2, 0.5, 0.9, 1]
    photos, concepts = [set(np.flatnonzero(row)) for row in given], range(6)
    assert cooccurrence.with_given_labels(given) == pytest.approx(
        reference.with_given_labels(photos, concepts), abs=1e-5
    )
    assert cooccurrence.with_absent_labels(given, ~given) == pytest.approx(
        reference.with_absent_labels(photos, concepts), abs=1e-5
    )


@pytest.mark.parametrize(("omission", "addition"), [(0.01, 0.002), (0.15, 0.002), (0.01, 0.04)])
def test_the_probabilities_follow_bayes_rule_at_rates_that_are_learned(omission, addition):
    probits, shown, random = simulated(4000, 8)
    given = shown ^ (random.random(shown.shape) < np.where(shown, omission, addition))
    present = ndtr(probits.astype(float))
    if_wrong = np.where(given, addition * (1 - present), omission * present)
    if_right = np.where(given, (1 - omission) * present, (1 - addition) * (1 - present))
    expected = if_wrong / (if_wrong + if_right)
    # The logits have the wrong scale and offset, as those of a model that was trained on noisy labels do.
    odds = fit_noise_model(1.3 * probits + 0.5, [], given, np.ones_like(given)).odds
    errors = odds / (1 + odds)
    assert np.abs(errors - expected)[expected > 0.05].mean() < 0.06
    assert errors.sum() == pytest.approx((given != shown).sum(), rel=0.2)


def test_scores_that_tell_nothing_give_no_likely_error():
    random = np.random.default_rng(0)
    given = random.random((1000, 20)) < np.geomspace(0.002, 0.9, 20)
    scores = expit(np.log(given.mean(0) + 1e-3) + random.normal(0, 1, given.shape))
    assert errors_in(scores, given).max() < 0.5


def test_cooccurrence_alone_finds_a_missing_label():
    given = np.random.default_rng(0).random((600, 6)) < 0.4
    given[:, 1] = given[:, 0]
    photo = given[:, 0].argmax()
    given[photo, 1] = False
    errors = errors_in(np.broadcast_to(given.mean(0), given.shape), given)
    assert set(errors.ravel().argsort()[-2:]) == {photo * 6, photo * 6 + 1}


def test_a_label_that_replaced_its_opposite_is_found():
    _, given, random = simulated(1000, 6)
    given[:, 1] = ~given[:, 0]
    scores = expit(np.where(given, 7, -7) + random.normal(0, 1, given.shape))
    given[:5, :2] = ~given[:5, :2]
    assert np.argwhere(errors_in(scores, given) > 0.5).tolist() == [[photo, c] for photo in range(5) for c in (0, 1)]


def test_the_only_example_of_a_concept_is_never_a_likely_error():
    probits, given, _ = simulated(1000, 6)
    probits[:, 0], given[:, 0], given[0, 0] = -6, False, True
    assert 0.1 < errors_in(expit(2.2 * probits), given)[0, 0] <= 0.5


def test_unsure_pairs_are_no_errors():
    probits, given, _ = simulated(1000, 6)
    unsure = np.zeros_like(given)
    unsure[probits[:, 0].argmax(), 0] = True
    given &= ~unsure
    assert errors_in(expit(2.2 * probits), given)[unsure] > 0.5
    assert errors_in(expit(2.2 * probits), given, unsure)[unsure] == 0


def test_parts_are_bounded_and_keep_a_rare_concept_together():
    classes = np.random.default_rng(0).integers(5000, size=60_000)
    labels = [("photo", f"class {number}") for number in classes]
    found = list(parts.parts_of(labels))
    assert np.array_equal(np.sort(np.concatenate(found)), np.arange(len(labels)))
    concepts = [len(set(classes[part])) for part in found]
    assert max(map(len, found)) <= parts.MAX_PHOTOS
    assert max(len(part) * count for part, count in zip(found, concepts, strict=True)) <= parts.MAX_PAIRS
    assert sum(concepts) < 1.3 * 5000
