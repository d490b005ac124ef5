"""Differences between two sets of tags, beside plain counting and SciPy's own Fisher's test."""

import math

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import fisher_exact

from gpu_hcp.reporting import differences
from gpu_hcp.reporting.differences import find_differences


def tags_of(photos, seed, concepts=30, chance=0.2):
    return np.random.default_rng(seed).random((photos, concepts)) < chance


def found_in(ours, theirs, broader=lambda _: [], weights=None):
    weights = np.ones(ours.shape[1]) if weights is None else weights
    return find_differences(csr_array(ours.astype(np.float32)), csr_array(theirs.astype(np.float32)), broader, weights)


def sets_in(*arguments):
    return [(each.concepts, each.side) for each in found_in(*arguments)]


@pytest.mark.parametrize("sizes", [(400, 400), (1500, 150), (1, 1), (0, 40)])
def test_samples_of_one_collection_hardly_ever_differ(sizes):
    false_alarms = [seed for seed in range(50) if found_in(tags_of(sizes[0], seed), tags_of(sizes[1], 100 + seed))]
    assert len(false_alarms) <= 2  # At the stated rate of 1%, more have a chance of 1 in 70.


def test_a_concept_is_reported_without_the_sets_that_hold_it():
    ours, theirs = tags_of(700, 0), tags_of(900, 1)
    theirs[:400, 3] = True
    (difference,) = found_in(ours, theirs)
    table = [[side[:, 3].sum(), (~side[:, 3]).sum()] for side in (theirs, ours)]
    assert (difference.concepts, difference.side) == ([3], 1)
    assert math.log(difference.p_value) == pytest.approx(math.log(fisher_exact(table, "greater").pvalue))


def test_a_pair_is_reported_though_each_of_its_concepts_is_as_common():
    ours, theirs = tags_of(1000, 0), tags_of(1000, 1)
    ours[:, 7] = ours[:, 2]
    assert sets_in(ours, theirs)[0] == ([2, 7], 0)


def test_synonyms_are_reported_once_and_separate_differences_each():
    ours, theirs = tags_of(1000, 0, chance=0.05), tags_of(1000, 1, chance=0.05)
    ours[:300, 4], theirs[:150, 9] = True, True
    ours[:, 5], theirs[:, 5] = ours[:, 4], theirs[:, 4]
    assert sets_in(ours, theirs) == [([4], 0), ([9], 1)]
    assert sets_in(ours, theirs, lambda _: [], np.where(np.arange(30) == 4, 0.5, 1)) == [([5], 0), ([9], 1)]


def test_a_set_never_holds_a_concept_with_a_broader_one():
    ours, theirs = tags_of(1000, 0), tags_of(1000, 1)
    ours[:, 7] = ours[:, 2]
    assert not any({2, 7} <= set(concepts) for concepts, _ in sets_in(ours, theirs, lambda c: [2] * (c == 7)))


def test_a_significant_but_slight_difference_is_left_out():
    ours, theirs = tags_of(20_000, 0, 1, 0.5), tags_of(20_000, 1, 1, 0.4)
    assert fisher_exact([[side.sum(), (~side).sum()] for side in (ours, theirs)]).pvalue < 1e-50
    assert found_in(ours, theirs) == []


def test_too_many_sets_raise_the_minimum_count(monkeypatch):
    monkeypatch.setattr(differences, "MAX_SETS", 100)
    ours, theirs = tags_of(700, 0), tags_of(700, 1)
    ours[:400, 3] = True
    assert sets_in(ours, theirs) == [([3], 0)]


def test_photos_with_no_tags():
    assert found_in(tags_of(50, 0, chance=0), tags_of(50, 1, chance=0)) == []
    assert sets_in(tags_of(50, 0, 1, chance=0), tags_of(50, 1, 1, chance=1)) == [([0], 1)]
