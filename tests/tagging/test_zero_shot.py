"""Scoring by names: kinds, thresholds, distinct tags, the cells' code and boxes."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gpu_hcp
from gpu_hcp.backbones.spec import BUILT_IN, ModelSpec
from gpu_hcp.core.arrays import unit
from gpu_hcp.features.extractor import Features
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.features.scorer import Boxes
from gpu_hcp.labels import Vocabulary, concept_name
from gpu_hcp.tagging import text_embeddings as prompts
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.boxes import boxes_of
from gpu_hcp.tagging.detectors import fit_detectors
from gpu_hcp.tagging.everyday import (
    ANIMAL_PARTS,
    BROAD,
    COMMON,
    INCIDENTAL,
    PLAIN,
    PRIMATES,
    SENSITIVE,
    everyday,
    senses,
)
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.patch_codes import CodeBasis, PatchCodec
from gpu_hcp.tagging.pooled import PooledTokens
from gpu_hcp.tagging.redundancy import zero_shot_thresholds
from gpu_hcp.tagging.zero_shot import Weights, ZeroShot
from reference import zero_shot as reference
from reference.index import read_code


def zero_shot(backbone, *concepts):
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=concepts)


def random_units(seed, *shape):
    return unit(np.random.default_rng(seed).standard_normal(shape, np.float32))


def aim_at(width, device=None):
    aim = CodeBasis.at(random_units(7, 500, width))
    return aim if device is None else CodeBasis(*(torch.tensor(part, device=device) for part in aim))


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_the_plain_formulas(seed, device):
    texts, common, members = (
        random_units(seed, 12, 256).astype("f2"),
        np.arange(12) % 3 == 0,
        [[0], [10, 1, 2], [11, 0]],
    )
    lexicon = Lexicon(texts, 10, common, np.array([0, 10, 11]), np.concatenate(members), np.array([0, 1, 1, 1, 2, 2]))
    scorer, seen = ZeroShot(lexicon, Weights(), 60.0, PatchCodec(9, 256, 4)), random_units(seed + 9, 4, 10, 256)
    seen[0, 2] = seen[0, 1]  # Two cells that tie are the best two.
    expected = [
        reference.scores(each[0], each[1:], texts.astype(float), 10, common, members, Weights()) for each in seen
    ]
    np.testing.assert_allclose(scorer.score(Features.of_whole(seen[:, 0], None, seen[:, 1:])), expected, rtol=1e-3)
    there = torch.tensor(seen, device=device)
    found = scorer.score(Features.of_whole(there[:, 0], None, there[:, 1:]))
    np.testing.assert_allclose(found.cpu(), expected, rtol=1e-2)


def test_a_score_does_not_depend_on_the_other_words(backbone, photos):
    model = zero_shot(backbone, "sea", "zorb", "dog")
    assert (model.info()["calibrated"], model.info()["refine"]) == (False, "none")
    both = model.scores(photos)[1]
    assert ((both > 0) & (both < 1)).all()
    np.testing.assert_allclose(zero_shot(backbone, "sea").scores(photos)[1], both[:, :1], rtol=1e-3)
    np.testing.assert_allclose(zero_shot(backbone, "zorb", "other").scores(photos)[1][:, 0], both[:, 1], rtol=1e-3)


def test_a_known_word_brings_its_kinds_unless_the_list_has_its_own(backbone):
    names = np.array([*everyday().concepts, "<own>", "<own>", "<own>", "<own>"])
    words = Vocabulary(
        ["people", "dogs", "animal", "bird", "heron", "pets", "cat"], {"bird": ["heron"], "pets": ["cat"]}
    )
    lexicon = Lexicon.of(words, Backbone(ModelSpec.named(backbone), "cpu"))
    people, dogs, animal, bird, _, pets, _ = (set(names[lexicon.members_of(concept)]) for concept in range(7))
    assert {"person", "man", "baby"} < people
    assert {"dog", "puppy"} < dogs
    assert {"dog", "eagle", "shark"} < animal
    assert (bird, pets) == ({"bird", "heron"}, {"<own>", "cat", "kitten", "tabby cat", "siamese cat"})


def test_a_synonym_joins_its_concepts_embedding(backbone):
    extractor = Backbone(ModelSpec.named(backbone), "cpu")
    lexicon = Lexicon.of(Vocabulary(["zorb"], {}, {"zorb": ["quux"]}), extractor)
    texts = [prompt.format(name) for name in ("zorb", "quux") for prompt in prompts.PROMPTS]
    np.testing.assert_allclose(lexicon.texts[lexicon.rows[0]], unit(extractor.embed_text(texts).sum(0)), atol=0.01)


def test_look_alikes_raise_each_others_thresholds():
    texts = random_units(0, 2200, 256)
    texts[2000:] = unit(texts[2000:] + 1.5 * texts[1999])
    rows = np.array([0, 1500, 1501, *range(2000, 2200)])
    lexicon = Lexicon(texts, 1500, np.zeros(2200, bool), rows, rows, np.arange(len(rows)))
    thresholds = zero_shot_thresholds(ZeroShot(lexicon, Weights(), 60.0, None))
    assert (thresholds[:3] == 0.5).all()
    assert ((thresholds[3:] > 0.9) & (thresholds[3:] < 1)).all()


@pytest.fixture(scope="module")
def built_in():
    """It needs no download."""
    return gpu_hcp.train(method="zero-shot", device="cpu")


@pytest.mark.parametrize(
    ("scores", "top", "tags"),
    [
        ("person .95, hands .94, face .9, dog .8, puppy .6, grass .6", 3, "person, dog, grass"),
        ("bird .951, eagle .95, hawk .8, sky .7", 2, "eagle, sky"),
        ("bird .999, eagle .9, hawk .3, sky .2", 2, "eagle, sky"),
        ("wall .999, shadow .99, giraffe .95, tree .8", 2, "wall, giraffe"),
        ("person .99, monkey .2, hands .1, rug .05", 3, "person, hands, rug"),
        ("cat .951, kitten .95, rug .7", 2, "cat, rug"),
        ("bird .95, duck .8, swan .8, lake .7", 2, "bird, lake"),
        ("food .97, pizza .95, salad .9, table .8", 3, "pizza, salad, table"),
        ("food .6, pizza .4, table .3", 2, "food, table"),
        ("skiing .96, person .951, athlete .95, skier .95, snow .7", 3, "skiing, person, snow"),
        ("sunset .9, sunrise .85, cat .8, dog .7", 3, "sunset, cat, dog"),
        ("dog .9, puppy .8, terrier .7, grass .1", 3, "dog, puppy, grass"),
    ],
)
def test_the_best_tags_are_different_things(built_in, scores, top, tags):
    names, values = zip(*(entry.split() for entry in scores.split(", ")), strict=True)
    concepts = np.array([[built_in.concepts.index(name) for name in names]])
    kept = built_in.tag_choice(top, confident=False).kept(concepts, np.array([values], np.float32))
    assert ", ".join(np.array(names)[kept[0]]) == tags


def test_the_everyday_words_are_distinct_concept_names(built_in):
    words = everyday()
    names = [*words.concepts, *(name for listed in words.synonyms.values() for name in listed)]
    assert list(map(concept_name, names)) == list(dict.fromkeys(names))
    assert set(words.concepts) > COMMON | INCIDENTAL | BROAD | PLAIN | SENSITIVE | ANIMAL_PARTS | PRIMATES
    assert set(words.concepts) > {name for word, sense in senses().items() for name in [word, *sense.others]}
    assert built_in.concepts == [word for word in words.concepts if word not in SENSITIVE]
    assert built_in.info()["matched"] == []
    assert len(built_in.record.lexicon.texts) == len(words.concepts)
    assert built_in.spec == BUILT_IN["siglip2"]


@given(st.integers(0, 999), st.sampled_from([9, 100, 196]), st.integers(1, 4))
def test_a_code_keeps_the_cells_of_a_few_things(seed, count, things):
    owners = np.random.default_rng(seed).integers(things, size=count)
    patches = unit(random_units(seed, 2, things, 64)[:, owners] + 0.05 * random_units(seed + 1, 2, count, 64))
    coding, aim = PatchCodec(count, 64, 4), aim_at(64)
    codes = coding.encode(patches, aim)
    decoded = PatchCodec(count, 64).decode(codes)
    assert (unit(decoded.shares @ decoded.vectors) * patches).sum(2).min() > 0.8
    embeddings, totals = read_code(codes[1], 4, count, 64)
    np.testing.assert_allclose(embeddings, decoded.shares[1] @ decoded.vectors[1], atol=1e-4)
    np.testing.assert_allclose(totals, decoded.totals[1, 0], atol=1e-4)
    lost = np.linalg.norm((patches[1] - embeddings) @ aim.axes, axis=1)
    np.testing.assert_allclose(totals, np.logaddexp.reduce(embeddings @ aim.texts.T, 1) - lost, atol=0.1)
    again = coding.decode(torch.tensor(codes))
    np.testing.assert_allclose(again.shares @ again.vectors, decoded.shares @ decoded.vectors, atol=1e-4)


def test_a_code_rounds_where_no_word_looks():
    looked, others = np.split(np.linalg.qr(random_units(2, 384, 384))[0], [64])
    aim = CodeBasis.at(random_units(0, 300, 64) @ looked)
    patches = np.repeat(random_units(1, 5, 1, 384), 16, 1)
    errors = PatchCodec(16, 384).decode(PatchCodec(16, 384, 4).encode(patches, aim)).vectors[:, 0] - patches[:, 0]
    assert (errors @ looked.T).std() < 0.7 * (errors @ others.T).std()


def test_a_code_is_the_same_kind_on_any_device(device):
    patches, coding = random_units(0, 3, 9, 20), PatchCodec(9, 20, 4)
    patches[2] = patches[2, 0]  # A blank photo.
    codes = coding.encode(torch.tensor(patches, device=device), aim_at(20, device)).cpu().numpy()
    found, expected = (coding.decode(each) for each in (codes, coding.encode(patches, aim_at(20))))
    assert (unit(found.shares @ found.vectors) * unit(expected.shares @ expected.vectors)).sum(2).min() > 0.85


def test_a_box_gives_the_mean_of_the_cells_that_it_covers(backbone, device):
    extractor = Backbone(ModelSpec.named(backbone), device)
    extractor.fit_code_basis(random_units(0, 50, 32))
    pixels = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(
        device
    )
    marked = Regions(*(torch.tensor(part, device=device) for part in ([[9, 17, 10, 18], [0, 0, 12, 8]], [0, 2])))
    patches = extractor.runtime.encode_image(pixels).patches.float()
    expected = torch.stack([patches[0, 9], (2 * patches[2, 0] + patches[2, 1]) / 3])
    torch.testing.assert_close(extractor.extract(Pictures.on(device, pixels), marked)[1], expected, atol=1e-3, rtol=0)


def test_a_detector_finds_a_small_thing_and_does_not_reward_memory(device):
    """Concept 0 is one look in two cells of 20 photos. Concept 1's boxes have nothing in common."""
    patches, coding = random_units(0, 200, 16, 64), PatchCodec(16, 64, 8)
    patches[:20, :2], patches[20:25, 1] = random_units(1, 64), patches[20:25, 0]
    patches, names, owner = (torch.tensor(part, device=device) for part in (patches, random_units(2, 2, 64), range(25)))
    codes, boxes = coding.encode(patches, aim_at(64, device)), Boxes(patches[:25, 0], owner, (owner >= 20).long())
    detectors, held_out = fit_detectors(codes, coding, boxes, names)
    assert held_out[:20, 0].min() > held_out[20:, 0].max()
    assert abs(held_out[20:25, 1].mean() - held_out[25:, 1].mean()) < 0.5
    assert detectors.evidence(codes, coding)[20:25, 1].mean() > held_out[20:25, 1].mean() + 0.7


def test_a_box_is_around_the_hottest_blob():
    heat = np.full((2, 10, 10), -9.0)
    heat[0, 2:6, 4:9], heat[0, 9, 0], heat[1] = -1, -0.5, -3
    assert boxes_of(heat.reshape(2, -1), (200, 100))[0] == (80, 20, 100, 40)
    assert boxes_of(heat.reshape(2, -1), (1, 7))[1] == (0, 0, 1, 7)


def test_a_region_pools_the_tokens_that_it_touches(backbone):
    pixels = torch.randint(256, (2, 256, 256, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    pictures = Pictures.on("cpu", pixels)
    extractor = PooledTokens.fit(ModelSpec.named(backbone), lambda side, count: iter([pictures]), "cpu", 0)
    tokens = extractor.runtime.tokens(pixels).float()
    pooled = extractor._pooled(pictures, Regions(torch.tensor([[60, 0, 130, 64]]), torch.tensor([1])))
    torch.testing.assert_close(pooled[0], torch.nn.functional.normalize(tokens[1, :1, :3].mean((0, 1)), dim=0))


def test_without_tag_lists_the_ground_distance_is_the_angle_between_texts(backbone):
    model = zero_shot(backbone, "quux", "zorb", "tennis", "a red boat")
    texts = [model.embed_text([prompt.format(name) for prompt in prompts.PROMPTS]).sum(0) for name in model.concepts]
    texts = unit(np.array(texts, float))
    angles = np.arccos((texts @ texts.T).clip(-1, 1)) * (1 - np.eye(4))
    np.testing.assert_allclose(model.ground_distance, angles / (angles.sum() / 12), atol=0.05)


def test_zero_shot_takes_context_from_tag_lists_and_needs_no_photo(backbone, scenes, tmp_path):
    labels = shutil.copy(scenes / "train.csv", tmp_path)
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("".join(line.partition(",")[2] for line in open(labels).readlines()[1:]).replace(";", ","))  # noqa: SIM115
    from_labels = gpu_hcp.train(labels, method="zero-shot", features=backbone)
    from_corpus = gpu_hcp.train(
        method="zero-shot", features=backbone, vocabulary=from_labels.concepts, tag_corpus=corpus
    )
    assert from_labels.info()["refine"] == from_corpus.info()["refine"] == "walk"
    np.testing.assert_array_equal(from_labels.ground_distance, from_corpus.ground_distance)
    assert not from_labels.info()["calibrated"]
    assert gpu_hcp.train(labels, images=scenes / "images", method="zero-shot", features=backbone).info()["calibrated"]


def test_only_new_or_damaged_words_are_embedded_again(backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first, asked, embedded = zero_shot(backbone, "zorb"), [], prompts.embedded
    monkeypatch.setattr(prompts, "embedded", lambda *given: asked.extend(given[1]) or embedded(*given))
    zero_shot(backbone, "zorb", "dog", "quux")
    assert asked == [("quux",)]
    for cached in list((tmp_path / "gpu-hcp/texts").iterdir())[:3]:
        cached.write_bytes(cached.read_bytes()[:-2] + b"\xff\xff")
    again = zero_shot(backbone, "zorb", "dog", "quux").record.lexicon.texts
    np.testing.assert_allclose(again[:-1], first.record.lexicon.texts, atol=0.02)
    assert len(asked) == 4
