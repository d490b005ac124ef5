"""The second stage, with the shipped parameters and generated embeddings, so that nothing is downloaded."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import gpu_hcp
from cuda_offline.simulated_gpu import SIMULATED_GPU
from gpu_hcp.backbones.spec import PRESETS
from gpu_hcp.core.arrays import unit
from gpu_hcp.features.extractor import Features
from gpu_hcp.model.gpu_runner import WARM_UP_BATCHES, GpuRunner
from gpu_hcp.tagging.calibrator import shipped_calibrator
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.patch_codes import CodeBasis
from gpu_hcp.tagging.zero_shot import ZeroShot
from reference import calibrator as reference

WORDS = everyday().concepts


def scorer_of(words, preset="balanced"):
    model = gpu_hcp.train(method="zero-shot", vocabulary=words, preset=preset, device="cpu")
    return ZeroShot.from_state(gpu_hcp.Model.from_bytes(model.to_bytes(), "model").record.scorer, "cpu")


@pytest.fixture(scope="module")
def scorer():
    """All built-in words, and three own words that lie between two of them."""
    scorer = scorer_of(everyday())
    lexicon, rows = scorer.lexicon, np.arange(len(WORDS), len(WORDS) + 3)
    texts = np.concatenate([lexicon.texts, unit(lexicon.texts[:3] + lexicon.texts[3:6].astype("f4")).astype("f2")])
    longer = {name: np.append(getattr(lexicon, name), rows) for name in ("rows", "members", "owners")}
    return replace(
        scorer, lexicon=replace(lexicon, texts=texts, common=np.resize(lexicon.common, len(texts)), **longer)
    )


def photos_of(scorer, seed, count=3):
    """Each shows a few of the first words, about as clearly as a real photo would."""
    random, texts = np.random.default_rng(seed), scorer.lexicon.texts.astype("f4")
    things = scorer.calibrator.probe.centre + 0.6 * unit(texts[random.integers(40, size=(count, 4))] - texts.mean(0))
    patches = things[:, random.integers(4, size=196)]
    patches += unit(random.standard_normal(patches.shape, np.float32)) / 20
    return Features.of_whole(unit(things.mean(1)), None, unit(patches))


@pytest.mark.parametrize("seed", range(2))
def test_scores_are_the_plain_formulas(scorer, seed):
    photos, lexicon = photos_of(scorer, seed, 1), scorer.lexicon
    arguments = lexicon.texts.astype(float), len(WORDS), lexicon.common, scorer.weights, scorer.calibrator
    by_word = reference.probabilities(photos.whole[0], photos.patches[0], *arguments)
    expected = [by_word[lexicon.members_of(concept)].max() for concept in range(len(lexicon.rows))]
    assert max(expected) > 0.5
    np.testing.assert_allclose(scorer.score(photos)[0], expected, rtol=0.01, atol=1e-9)


def test_a_graph_on_the_gpu_gives_the_cpus_scores(scorer, gpu, caplog):
    def compute(seen):
        return {"scores": scorer.score(Features.of_whole(seen[:, 0], None, seen[:, 1:]))}

    runner = GpuRunner(gpu)
    for seed in range(WARM_UP_BATCHES + 2):
        photos = photos_of(scorer, seed, 2)
        seen = torch.tensor(np.concatenate([photos.whole[:, None], photos.patches], 1), device=gpu)
        found = runner.start(compute, seen, "key", 2)()["scores"]
        np.testing.assert_allclose(found, scorer.score(photos), atol=1e-3 if gpu == SIMULATED_GPU else 0.02)
    assert not caplog.messages


def test_a_score_depends_on_neither_the_list_nor_the_batch(scorer):
    photos, words = photos_of(scorer, 0), ["valley", "mountain", "cave"]
    alone = scorer_of(words).score(photos[1:2])
    np.testing.assert_allclose(alone, scorer.score(photos)[1:2, [WORDS.index(word) for word in words]], rtol=1e-3)


def test_a_concept_is_as_likely_as_any_narrower_one(scorer):
    scores, (parents, children) = scorer.score(photos_of(scorer, 0)), np.array(list(scorer.lexicon.narrower_pairs())).T
    assert (scores[:, parents] >= scores[:, children]).all()


def test_patch_codes_give_nearly_the_same_scores(scorer):
    photos = photos_of(scorer, 0)
    codes = scorer.coding.encode(photos.patches, CodeBasis.at(scorer.lexicon.texts[: len(WORDS)]))
    exact, coded = scorer.score(photos), scorer.score(Features.of_whole(photos.whole, codes))
    assert np.corrcoef(exact.ravel(), coded.ravel())[0, 1] > 0.9


def test_a_walk_on_tag_lists_keeps_sure_tags_confident(tmp_path):
    (tmp_path / "tags.txt").write_text("sea, boat\nsea, sky\nsky, tree\n" * 5)
    words = ["sea", "boat", "sky", "tree"]
    model = gpu_hcp.train(method="zero-shot", vocabulary=words, tag_corpus=tmp_path / "tags.txt", device="cpu")
    walked = model.context.refine(np.array([[0.01, 0.01, 0.01, 0.9]], np.float32), model.info()["refine"])
    assert (model.info()["refine"], (walked >= model.thresholds).tolist()) == ("walk", [[False, False, False, True]])


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_has_a_calibrator_of_todays_words(preset, scorer):
    calibrator, built_in = shipped_calibrator(PRESETS[preset]), scorer.lexicon.owners < len(WORDS)
    assert np.array_equal(calibrator.families.members, scorer.lexicon.members[built_in]), "run scripts.fit_calibrators"
    model = gpu_hcp.train(method="zero-shot", preset=preset, device="cpu")
    assert (model.info()["preset"], model.info()["calibrated"]) == (preset, True)
    np.testing.assert_allclose(model.thresholds, calibrator.threshold, rtol=1e-6)
