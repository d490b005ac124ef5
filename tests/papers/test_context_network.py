import csv
import unicodedata

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from gpu_hcp.papers.feng_bhanu.context.corpora import find_in_texts
from gpu_hcp.papers.feng_bhanu.context.distance import as_pairs, from_pairs, path_distances
from gpu_hcp.papers.feng_bhanu.context.network import Eta, Measure, ala, mix, ngd, ntd, pair_counts
from gpu_hcp.papers.feng_bhanu.context.patterns import find_hierarchy
from reference import context as reference

seeds = st.integers(0, 2**31)


@st.composite
def tag_matrices(draw):
    shape = draw(st.integers(0, 20)), draw(st.integers(1, 12))
    return np.random.default_rng(draw(seeds)).random(shape) < draw(st.sampled_from([0.1, 0.3, 0.95]))


def measure(edges, known):
    weights = np.zeros((len(known), len(known)), np.float32)
    for pair, weight in edges.items():
        weights[pair] = weight
    return Measure(csr_array(weights + weights.T), np.array(known, bool))


@given(tag_matrices())
def test_measures_match_their_formulas(tags):
    names = [f"word {number}" for number in range(tags.shape[1])]
    lists = [(*(names[i] for i in np.flatnonzero(row)), "other") * 2 for row in tags]
    np.testing.assert_allclose(ala(tags).weights.toarray(), reference.jaccard(tags), rtol=1e-6)
    for found in ntd(names, lists), ngd(names, (", ".join(row).upper() for row in lists)):
        np.testing.assert_allclose(found.weights.toarray(), reference.google_similarity(tags), rtol=1e-6)
        np.testing.assert_array_equal(found.known, tags.any(0))


def test_counts_do_not_overflow():
    assert pair_counts(np.ones((70000, 2), bool)).toarray().tolist() == [[0, 70000], [70000, 0]]


@pytest.mark.parametrize(
    ("concept", "text", "found"),
    [
        ("sea", "The SEA, at last", True),
        ("sea", "a seal overseas", False),
        ("traffic light", "a Traffic\t light.", True),
        ("traffic light", "heavy traffic. Light rain", False),
        ("traffic_light", "a traffic-light", True),
        ("café", unicodedata.normalize("NFD", "a CAFÉ"), True),
        ("cafe", unicodedata.normalize("NFD", "a café"), False),
        ("strasse", "die Straße", True),
        ("c++", "plan c", False),
        ("c++", "in C++.", True),
        ("कम", "कमी", False),
        ("-", "a - b", False),
    ],
)
def test_concepts_match_whole_words(concept, text, found):
    assert find_in_texts([concept], [text]).toarray().tolist() == [[found]]


def test_mix_maps_by_quantile_and_shares_eta_among_sources_that_know_the_pair():
    local = measure({(0, 1): 0.1, (1, 2): 0.5}, [1, 1, 1, 0])
    outside = measure({(0, 1): 0.91, (0, 3): 0.9}, [1, 1, 0, 1])
    silent = measure({}, [1, 1, 0, 0])
    expected = measure({(0, 1): (1 * 0 + 2 * 0.5 + 5 * 0.1) / 8, (1, 2): 0.5, (0, 3): 0.1}, [1] * 4)
    np.testing.assert_allclose(mix(silent, outside, local, Eta(1, 2, 5)).toarray(), expected.weights.toarray(), 1e-6)
    assert (mix(silent, outside, local, Eta(0, 0, 1)) != local.weights).nnz == 0
    assert abs(mix(None, outside, measure({}, [0] * 4), Eta()) - outside.weights).max() < 1e-6


@given(tag_matrices())
def test_ground_distance_is_the_metric_of_shortest_paths(tags):
    distance = from_pairs(as_pairs(path_distances(ala(tags).weights)), tags.shape[1]).matrix()
    np.testing.assert_allclose(distance, reference.ground_distance(reference.jaccard(tags)), rtol=1e-5)
    assert (distance == distance.T).all()
    assert (distance[:, None] <= (distance[:, :, None] + distance) * (1 + 1e-6)).all()


@given(seeds)
def test_levels_follow_the_rules(seed):
    random = np.random.default_rng(seed)
    weights = np.triu(random.random((30, 30)) * (random.random((30, 30)) < 0.1), 1)
    weights += weights.T
    graph, hierarchy = nx.from_numpy_array(weights), find_hierarchy(csr_array(weights), seed)
    home, previous = np.arange(30), -1
    for primary, shared, modularity in hierarchy.levels:
        assert set(map(tuple, shared)) == reference.shared_nodes(weights, primary)
        home, membership = primary[home], np.eye(primary.max() + 1)[primary]
        weights = membership.T @ weights @ membership
        patterns = [set(np.flatnonzero(home == pattern)) for pattern in set(home)]
        assert previous < modularity == pytest.approx(nx.community.modularity(graph, patterns))
        previous = modularity
    merging_gains = weights - np.outer(weights.sum(0), weights.sum(0)) / weights.sum()
    assert np.triu(merging_gains, 1).max() < 1e-8

    first, second = random.integers(30, size=(2, 100))
    expected = [reference.lowest(hierarchy.levels, *pair) for pair in zip(first, second, strict=True)]
    assert hierarchy.lowest(first, second).tolist() == expected


def test_a_word_of_two_scenes_is_close_to_both():
    photos = [[0, 1, 2, 6]] * 3 + [[3, 4, 5, 6]] * 3 + [[7, 8, 9, 10]] * 3
    hierarchy = find_hierarchy(ala(np.array([np.isin(range(11), photo) for photo in photos])).weights)
    assert hierarchy.levels[0].shared[:, 0].tolist() == [6]
    assert hierarchy.lowest(np.array([6, 6, 6, 0, 6]), np.array([6, 0, 3, 3, 7])).tolist() == [1, 2, 2, 3, 3]


def test_corel5k_patterns(data):
    words = (data / "corel5k/words.txt").read_text().split()
    rows = [row["tags"].split(";") for row in csv.DictReader((data / "corel5k/train.csv").read_text().splitlines())]
    local = ala(np.array([[word in row for word in words] for row in rows]))
    levels = find_hierarchy(local.weights).levels
    graph = nx.from_scipy_sparse_array(local.weights)
    peer = nx.community.modularity(graph, nx.community.louvain_communities(graph, seed=0))
    assert levels[-1].modularity == pytest.approx(0.58, abs=0.01)
    assert levels[-1].modularity > peer - 0.01
    assert 40 <= levels[0].primary.max() + 1 <= 55
    assert 12 <= levels[-1].primary.max() + 1 <= 18
    assert 30 <= len(set(levels[0].shared[:, 0])) <= 55

    flickr = ntd(
        words,
        [line.split(",") for line in (data / "context/flickr-tags.txt").read_text("utf-8").splitlines()],
    )
    wikipedia = ngd(words, (data / "context/wikipedia.txt").read_text("utf-8").splitlines())
    assert flickr.known.sum() == 134
    assert find_hierarchy(mix(wikipedia, flickr, local, Eta())).levels[-1].modularity == pytest.approx(0.46, abs=0.015)
