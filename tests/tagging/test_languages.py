"""Which built-in concepts a user's words mean. These cases need the tables alone, and no download."""

import numpy as np
import pytest

import gpu_hcp
from gpu_hcp import UsageError
from gpu_hcp.labels import concept_name
from gpu_hcp.tagging import text_embeddings
from gpu_hcp.tagging.everyday import everyday
from gpu_hcp.tagging.everyday.languages import TRANSLATED, first_names, translations_of


@pytest.fixture
def matched(backbone, tmp_path):
    def matched(text, language=None):
        (tmp_path / "words.txt").write_text(text.replace(", ", "\n"), "utf-8")
        model = gpu_hcp.train(
            method="zero-shot", features=backbone, vocabulary=tmp_path / "words.txt", language=language
        )
        return {each["concept"]: ", ".join(each["built_in"]) for each in model.info()["matched"]}

    return matched


@pytest.mark.parametrize("language", TRANSLATED)
def test_a_table_names_every_built_in_concept(language):
    names, words = first_names(language), everyday()
    assert set(words.concepts) <= set(names) <= {*words.concepts, *words.kinds}
    assert all(concept in translations_of(concept_name(name), language) for concept, name in names.items())


@pytest.mark.parametrize(
    ("words", "language", "expected"),
    [
        ("Hund, Reiher, Silberreiher", None, {"hund": "dog", "reiher": "heron"}),
        ("chien, 猫, いぬ, Собака", None, {"chien": "dog", "猫": "cat", "いぬ": "dog", "собака": "dog"}),
        (
            "heron, egret, dogs, puppies, children, blind",
            None,
            {"dogs": "dog", "puppies": "puppy", "children": "child"},
        ),
        ("Hund, Katze, Boot, Hut", None, {"hund": "dog", "katze": "cat", "boot": "boat", "hut": "hat"}),
        ("dog, cat, boot, hut, pain, chat", None, {"boot": "boots"}),
        ("Boot, Gift", "de", {"boot": "boat"}),
        ("Hund, Katze, Vogel, Gift, cats", None, {"hund": "dog", "katze": "cat", "vogel": "bird", "cats": "cat"}),
        ("Wuffi, \t{dog}", "de", {"wuffi": "dog"}),
        ("James, capes, tapes, latte, ramen, boxes", None, {"boxes": "box"}),
        ("pain", "fr_FR.UTF-8", {"pain": "bread"}),
        ("Hund, pain", "en", {}),
        ("gift", "sv", {}),
        ("GIESSKANNE, Gießkanne", "DE-ch", {"giesskanne": "watering can", "gießkanne": "watering can"}),
        ("elephant, ecureuil", "fr", {"ecureuil": "squirrel"}),
        ("Wauzi, \t{dog}", None, {"wauzi": "dog"}),
    ],
)
def test_words_are_matched_by_their_language(matched, words, language, expected):
    assert matched(words, language) == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("mouse, laptop", {"mouse": "mouse, computer mouse"}),
        ("mouse, computer mouse", {}),
        ("bird > crane", {"crane": "crane bird"}),
        ("Tiere > Maus, Hund", {"tiere": "animal", "maus": "mouse", "hund": "dog"}),
    ],
)
def test_the_list_tells_a_words_senses_apart(matched, words, expected):
    assert matched(words) == expected


def test_an_ambiguous_word_is_named_unless_the_list_settles_it(matched, caplog):
    assert matched("pain") == {}
    assert caplog.messages == [
        "gpu-hcp: 'pain' is read as English. Give --language fr if it means bread, or --language en"
    ]
    caplog.clear()
    assert (matched("pain, doctor"), matched("pain", "en"), caplog.messages) == ({}, {}, [])


def test_a_translation_has_its_concepts_kinds_and_calibration_and_its_own_spelling():
    german, english = (
        gpu_hcp.train(method="zero-shot", vocabulary=[*each]) for each in (("Hund", "Vögel"), ("dog", "bird"))
    )
    for name in ("rows", "members", "owners", "texts"):
        np.testing.assert_array_equal(getattr(german.record.lexicon, name), getattr(english.record.lexicon, name))
    np.testing.assert_array_equal(german.thresholds, english.thresholds)
    assert german.spellings() == {"hund": "Hund", "vögel": "Vögel"}


def test_an_added_homograph_replaces_the_english_word():
    model = gpu_hcp.train(method="zero-shot", add=["Hut", "car"], language="de")
    assert model.concepts.index("taxi") in model.hierarchy.narrower(model.concepts.index("car"))
    assert len(model.record.lexicon.texts) == len(everyday().concepts)
    hut, house, cap = map(model.concepts.index, ("hut", "house", "cap"))
    assert cap in model.hierarchy.narrower(hut)
    assert not {hut, cap} & set(model.hierarchy.narrower(house))


def test_a_homograph_that_is_no_concept_is_read_in_its_language(backbone, monkeypatch):
    gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["dog"])
    asked, embedded = [], text_embeddings.embedded
    monkeypatch.setattr(text_embeddings, "embedded", lambda *given: asked.append(given[1:]) or embedded(*given))
    gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["Giftpilz", "Tag"], language="de")
    assert asked == [([("giftpilz",)], text_embeddings.PROMPTS), ([("tag",)], ("ein foto von {}.",))]


@pytest.mark.parametrize(
    "options", [{"language": "german", "add": ["Hund"]}, {"language": "", "add": ["x"]}, {"language": "de"}]
)
def test_a_wrong_use_of_language_is_refused(options):
    with pytest.raises(UsageError, match="language"):
        gpu_hcp.train(method="zero-shot", **options)
