"""Texts as users type them: pasted, too long for the backbone, or with a negation."""
# ruff: noqa: RUF001

import random
import unicodedata

import numpy as np
import pytest

import gpu_hcp
from gpu_hcp.backbones import long_texts
from gpu_hcp.backbones.long_texts import parts_of
from gpu_hcp.core.arrays import unit
from gpu_hcp.search.negation import negated_concepts
from gpu_hcp.search.text_confidence import concepts_named
from gpu_hcp.tagging.typed_text import clean_text
from reference.index import read_rows

WORDS = ["person", "crowd", "car", "dog", "clouds", "bread", "sofa", "city", "sign", "fog", "smoking", "stop sign"]
CLEAN = "a dog's café"
TYPED = [
    "A DOG’S Café",
    unicodedata.normalize("NFD", CLEAN),
    "ａ\u3000ｄｏｇ＇ｓ＿ｃａｆé",
    "\ufeffa\xa0dog´s\u200b\r\ncafé\n",
    "\u202a“a_dog's_café”\u200d\u202c",
    "‘a dog’s café’",
]


@pytest.fixture(scope="module")
def words_model(backbone):
    return gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=[*WORDS, "old_kiln", "wisent"], device="cpu")


@pytest.fixture
def index(words_model, photos, tmp_path):
    index = gpu_hcp.Index.create(tmp_path / "i", words_model)
    index.update(photos)
    return index


@pytest.mark.parametrize("metric", ["regions", "cosine"])
def test_a_pasted_text_has_the_hits_of_the_clean_one(index, metric):
    expected = [(hit.image, hit.distance) for hit in index.search(text=CLEAN, metric=metric)]
    for text in TYPED:
        assert [(hit.query, hit.image, hit.distance) for hit in index.search(text=text, metric=metric)] == [
            (text, *hit) for hit in expected
        ]
    with pytest.raises(gpu_hcp.UsageError, match="empty"):
        index.search(text="\ufeff“\u200b”")


def test_a_name_with_underscores_is_found_either_way(words_model):
    assert concepts_named("Old kiln", words_model) == concepts_named("old_kiln", words_model) == ("old_kiln",)
    assert concepts_named("a_stop_sign", words_model) == ("stop sign",)


def test_cleaning_keeps_what_has_meaning():
    for text in ('"stop" and "go"', "می\u200cخواهم", "the dogs' bowls"):
        assert clean_text(text) == text


def test_parts_fit_and_lose_nothing():
    generator = random.Random(0)
    for _ in range(300):
        text, limit = "".join(generator.choices("ab 猫.,。", k=generator.randrange(200))), generator.randrange(1, 40)
        parts = parts_of(text, lambda part, limit=limit: len(part) <= limit)
        assert max(map(len, parts)) <= limit
        assert "".join(parts).replace(" ", "") == text.replace(" ", "")


def test_a_long_text_is_read_to_its_end_and_says_so(index, caplog, monkeypatch, tmp_path):
    parts = ["we took it some years ago.", "it shows a tall giraffe."]
    text, embed = " ".join(parts), index.model.embed_text
    np.testing.assert_allclose(embed(["sea", text]), [embed(["sea"])[0], unit(embed(parts).sum(0))], atol=1e-5)
    index.search(text=parts)
    assert not caplog.messages
    hits = index.search(text=[text, "sea"], metric="cosine", top=4)
    assert ["cut into parts" in message for message in caplog.messages] == [True]
    least = [
        1 - (embed([text, *parts]) @ unit(np.array(row["embedding"], float))).max() for row in read_rows(tmp_path / "i")
    ]
    assert [hit.query for hit in hits] == [text] * 4 + ["sea"] * 4
    assert [hit.distance for hit in hits[:4]] == pytest.approx(sorted(least)[:4], abs=1e-4)
    monkeypatch.setattr(long_texts, "MAX_CHARACTERS", len(parts[0]))
    np.testing.assert_allclose(embed([text]), embed(parts[:1]), atol=1e-5)
    assert f"from ' {parts[1]}' on, is left out" in caplog.messages[-1]


NEGATIONS = {
    "person": "Without people; a beach with no people in it; street without any people; nobody on the beach; "
    "Strand ohne Menschen; playa sin gente; plage sans personnes; spiaggia senza persone; strand zonder mensen; "
    "praia sem pessoas; пляж без людей; 人のいないビーチ; 사람이 없는 해변; 没有人的海滩; 海滩上没有人",
    "car": "no cars; no cars and a dog; no cars, people walking; keine Autos; pas de voitures; улица без машин; "
    "車なし; ein Weg ohne ein Auto",
    "crowd": "beach but not crowded; a beach that isn’t too crowded",
    "clouds": "not cloudy; небо без облаков",
    "fog": "not foggy",
    "bread": "sans pain",
    "sign": "a road with no signs",
    "stop sign": "a road without a stop sign",
    "wisent": "no wisents; ohne Wisent",
    "old_kiln": "without an old kiln",
    "person,car,dog": "without people, cars or dogs; no people, no cars and no dogs",
    "": "no parking sign; no smoking; no dogs allowed; a no dogs sign; a sign saying no dogs; no stop sign; "
    "no red cars; not only dogs; piano dog; Sin City; gato no sofa; without hope; 无人机; 無人島; no. 5 car",
}


@pytest.mark.parametrize("expected", NEGATIONS)
def test_negated_concepts(expected, words_model):
    for text in NEGATIONS[expected].split("; "):
        found = negated_concepts(clean_text(text), lambda name, language: concepts_named(name, words_model, language))
        assert ",".join(found) == expected, text


def test_the_hint_has_the_option_unless_it_is_given(index, caplog):
    index.search(text=["without dogs or stop signs", "Without dogs or stop signs"], without_concepts="Dog")
    assert ["Use --without 'stop sign' for" in message for message in caplog.messages] == [True]
    caplog.clear()
    index.search(text="without people", without_concepts="person")
    assert not caplog.messages
