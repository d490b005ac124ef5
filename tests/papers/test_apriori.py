from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gpu_hcp
from gpu_hcp import InputError, frequent_itemsets
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.names import scorer_class
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.papers.tan_ngo.blobs import describe, describe_boxes


def count_subsets(transactions, min_count, max_size=99):
    rows = [sorted(set(row)) for row in transactions]
    counts = Counter(
        s for row in rows for size in range(1, min(len(row), max_size) + 1) for s in combinations(row, size)
    )
    return {items: count for items, count in counts.items() if count >= min_count}


items = st.integers(0, 9) | st.sampled_from([-5, 2**62])


@given(st.lists(st.lists(items, max_size=8), max_size=150), st.integers(1, 6), st.sampled_from([None, 1, 2, 3]))
def test_the_miner_equals_counting_every_subset(transactions, min_count, max_size):
    found = frequent_itemsets(transactions, min_count, max_size=max_size, device="cpu")
    assert found == count_subsets(transactions, min_count, max_size or 99)


def test_sparse_transactions(device):
    random = np.random.default_rng(0)
    transactions = [(random.zipf(1.3, 4) % 3000).tolist() for _ in range(5000)]
    assert frequent_itemsets(iter(transactions), 2, device=device) == count_subsets(transactions, 2)


def test_an_exploding_lattice_stops_with_advice():
    with pytest.raises(InputError, match=r"more than 2,000,000 frequent sets.*Raise min_count"):
        frequent_itemsets([list(range(60))] * 3, 2)


@pytest.mark.parametrize(
    ("transactions", "min_count"), [([["a"]], 1), ([[1.5]], 1), ([1, 2], 1), ([[1]], 0), ([[1]], 0.5)]
)
def test_bad_input(transactions, min_count):
    with pytest.raises(InputError):
        frequent_itemsets(transactions, min_count)


@pytest.mark.parametrize("levels", [True, False])
@pytest.mark.parametrize("method", ["apriori-conf", "apriori-dd"])
def test_words_are_ranked_as_by_equations_1_to_4(method, levels, device):
    random = np.random.default_rng(0)
    blobs, truth, queries = random.random((300, 12)) < 0.3, random.random((300, 5)) < 0.5, random.random((20, 12)) < 0.3
    sets = [set(np.flatnonzero(row).tolist()) for row in blobs]
    expected = np.zeros((20, 5))
    for word, present in enumerate(truth.T):
        own = [row for row, has in zip(sets, present, strict=True) if has]
        for blobset, positive in count_subsets(own, max(2, np.ceil(0.015 * len(own))), 5).items():
            overall = sum(row >= set(blobset) for row in sets)
            measure = positive / overall
            if method == "apriori-dd":
                measure *= positive / 300 * (1 - (overall - positive) / (300 - len(own)))
            matches = queries[:, blobset].all(1)
            expected[matches, word] = np.maximum(expected[matches, word], measure + levels * len(blobset))

    training, asked = (Features.of_whole(torch.from_numpy(part).float().to(device)) for part in (blobs, queries))
    examples = Examples.without_boxes(list("abcde"), training, torch.from_numpy(truth).to(device), None)
    scores = scorer_class(method).fit(examples, Options(levels=levels)).score(asked).cpu().numpy().ravel()
    order = np.argsort(expected.ravel())
    assert (np.sign(np.diff(scores[order]).round(7)) == np.sign(np.diff(expected.ravel()[order]).round(12))).all()


def test_blobs_have_36_values_that_tell_colour_place_and_texture():
    pixels = np.zeros((1, 256, 256, 3), np.uint8)
    pixels[:, :64] = 255, 0, 0
    pixels[:, 64:, ::4] = 40
    pictures = Pictures.on("cpu", pixels)
    top, rest = describe_boxes(
        pictures, Regions(torch.tensor([[0, 0, 256, 32], [0, 128, 256, 256]]), torch.tensor([0, 0]))
    )
    assert top[:3].tolist() == pytest.approx([0.5, -0.5, -0.5], abs=1e-4)
    assert (top[28:30].tolist(), rest[28:30].tolist()) == (pytest.approx([0, -7 / 16]), pytest.approx([0, 0.25]))
    assert rest[12] > top[12] + 1  # steps to the right
    assert rest[13] == pytest.approx(top[13])  # steps down
    found = describe(pictures)
    assert (found.values.shape[2], found.used.sum().item()) == (36, 3)
    assert found.values[0, 2, :3].tolist() == pytest.approx(top[:3].tolist(), abs=0.02)


@pytest.mark.slow
def test_tan_and_ngos_figures_from_the_command_line(data, run, tmp_path, photos):
    folder, model = data / "corel5k", tmp_path / "m.h5"
    words = ("--vocabulary", folder / "blobs-labels.xml")
    run("train", folder / "blobs-train.arff", *words, "--method", "apriori-conf", "--refine", "none", "--out", model)
    figures = run("evaluate", folder / "blobs-test.arff", "--model", model).fields
    assert figures["word_recall"] >= 0.105
    assert figures["word_precision"] >= 0.06
    assert figures["words_recalled"] >= 75
    with pytest.raises(InputError, match="cannot look at photos"):
        gpu_hcp.Model.load(model).annotate(photos)
