import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from gpu_hcp.core import metrics
from reference import metrics as reference

seeds = st.integers(0, 2**31)


@given(seeds, st.integers(1, 25), st.integers(1, 12), st.integers(1, 7))
def test_annotation_matches_the_reference_with_ties_and_lacking_concepts(seed, images, concepts, top):
    random = np.random.default_rng(seed)
    scores = random.integers(0, 4, (images, concepts)) / 3
    scores[:, random.random(concepts) < 0.2] = -np.inf
    truth, words = random.random(scores.shape) < 0.3, random.random(concepts) < 0.8
    result = metrics.annotation_metrics(scores, truth, top, words)
    assert json.loads(json.dumps(result)) == result
    precisions = [
        average_precision_score(true, column) if np.isfinite(column[0]) else 0
        for true, column in zip(truth.T, scores.T, strict=True)
        if true.any()
    ]
    expected = reference.annotation(scores, truth, top, set(np.flatnonzero(words)))
    assert result == pytest.approx(expected | {"map": reference.mean(precisions)})


def test_withholding_guesses_does_not_raise_precision():
    truth = np.eye(6, dtype=bool)
    assert metrics.annotation_metrics(np.where(truth, 1, -np.inf), truth)["precision"] == pytest.approx(0.2)


def test_osr_frequency_prior_and_perfect_annotator(data):
    def read(name):
        coco = json.loads((data / "osr" / name).read_text())
        present = {(box["image_id"], box["category_id"]) for box in coco["annotations"]}
        return np.array([[(i["id"], c["id"]) in present for c in coco["categories"]] for i in coco["images"]])

    truth = read("test.json")
    prior = metrics.annotation_metrics(np.broadcast_to(read("train.json").mean(0), truth.shape), truth)
    perfect = metrics.annotation_metrics(truth.astype(float), truth)
    assert (prior["f05"], perfect["f05"], perfect["map"]) == pytest.approx((0.523, 0.778, 1), abs=5e-4)


def test_gain_interval_matches_resampling_the_images():
    random = np.random.default_rng(0)
    truth = random.random((150, 10)) < 0.3
    baseline = random.normal(size=truth.shape) + truth
    scores = baseline + 0.5 * truth

    def gain(rows):
        f05 = [reference.annotation(s[rows], truth[rows], 5, set())["f05"] for s in (scores, baseline)]
        return f05[0] - f05[1]

    resampled = [gain(random.integers(150, size=150)) for _ in range(200)]
    found, low, high = metrics.f05_gain(scores, baseline, truth)
    assert found == pytest.approx(gain(slice(None)))
    assert (low, high) == pytest.approx(np.percentile(resampled, [2.5, 97.5]), abs=np.std(resampled) / 2)
    assert metrics.f05_gain(scores, scores, truth) == pytest.approx((0, 0, 0))


@given(seeds, st.integers(1, 45), st.integers(0, 25), st.sampled_from([1, 100, 10**6]))
def test_retrieval_matches_the_reference_in_any_block_size(seed, images, results, block):
    random = np.random.default_rng(seed)
    neighbours = np.array([random.permutation(np.delete(np.arange(images), q))[:results] for q in range(images)])
    categories, truth = random.choice(["coast", "street", "forest"], images), random.random((images, 4)) < 0.3

    def overlap(a, b):
        return (truth[a] & truth[b]).sum() / max(1, (truth[a] | truth[b]).sum())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "BLOCK_CELLS", block)
        by_category = metrics.retrieval_metrics(neighbours, metrics.same_category(categories))
        by_tags = metrics.retrieval_metrics(neighbours, metrics.tag_overlap(truth))
    assert by_category == pytest.approx(reference.retrieval(neighbours, lambda a, b: categories[a] == categories[b]))
    assert by_tags == pytest.approx(reference.retrieval(neighbours, overlap))


def test_one_hit_does_not_fill_the_list_and_a_query_cannot_find_itself():
    relevance = metrics.same_category(["coast"] * 30)
    one_hit = np.c_[np.roll(np.arange(30), 1), np.full(30, -1)]
    assert metrics.retrieval_metrics(one_hit, relevance)["map_at_10"] == pytest.approx(0.1)
    with pytest.raises(ValueError, match="own neighbours"):
        metrics.retrieval_metrics(np.arange(30)[:, None], relevance)
