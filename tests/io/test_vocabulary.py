"""Vocabularies, and labels that a program hands over."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gpu_hcp import InputError
from gpu_hcp.io.labels import Vocabulary, as_vocabulary, read_labels, read_vocabulary, vocabulary

KEYWORDS = "[Places]\n\tCoast\n\t\t{Seaside}\n\t\tBeach\n\t\t\t{strand}\n\t\t{shore}\n\tForest\nDog\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "words.txt").write_text(text)
        return read_vocabulary(tmp_path / "words.txt")

    return read


@pytest.mark.parametrize(
    "text",
    [
        KEYWORDS,
        "\ufeff" + KEYWORDS.replace("\n", "\r\n\r\n"),
        KEYWORDS.replace("\n", "\r"),
        KEYWORDS.replace("\t", "    "),
        KEYWORDS.replace("\t", "\xa0\xa0"),
        KEYWORDS.replace("\n", ",,\n").replace("\t", ","),
        KEYWORDS.replace("\n", "\t\t\n").replace("Dog", " Dog").replace("{shore}", "{ shore }"),
        "".join("\t" + line for line in KEYWORDS.splitlines(True)),
    ],
)
def test_a_keyword_list(read, text):
    kinds, synonyms = (
        {"places": ["coast", "forest"], "coast": ["beach"]},
        {"coast": ["seaside", "shore"], "beach": ["strand"]},
    )
    assert read(text) == Vocabulary(["coast", "beach", "forest", "dog"], kinds, synonyms)


def test_a_plain_list(read):
    assert read('\ufeffSky\r\n\r\n sea;;\r\n"tv, monitor"\r\nsky \r\n') == Vocabulary(["sky", "sea", "tv, monitor"])
    assert as_vocabulary(iter(["Sky", "tv, monitor", 7, "sky"])) == Vocabulary(["sky", "tv, monitor", "7"])


def test_kinds_pass_through_headings_and_survive_loops(read):
    words = read("bird\n\t[waders]\n\t\theron\n\t\t\tbird\npets\n\tbird\n")
    assert (words.concepts, words.all_kinds("bird")) == (["bird", "heron", "pets"], ["waders", "heron"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sky\nsea, sun\n", "line 2: .* several concepts"),
        ("\n{shore}\ncoast", "line 2: the synonym"),
        ("[Places]\n", "holds no concept"),
        ("".join(f"w{n}\n\tw{n + 1}\n" for n in range(20)), "too deeply"),
    ],
)
def test_a_faulty_list_is_refused(read, text, cause, monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_KINDS", 100)
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("words", [[], ["a", None], [" "], 3, b"words.txt", map(str, range(10**9))])
def test_faulty_words_from_a_program_are_refused(words):
    with pytest.raises(InputError, match="vocabulary"):
        as_vocabulary(words)


@pytest.mark.parametrize(
    "make",
    [
        lambda a, b, c: {a: ["Sky", "sea"], b: [], c: ("sky",)},
        lambda a, b, c: {str(a): "sky; sea", str(b): None, str(c): {"sky"}},
        lambda a, b, c: {a: {"sky": 1, "sea": True}, b: {"sky": 0}, c: np.array(["sky"])},
        lambda a, b, c: pd.DataFrame({"path": [a, b, c], "labels": ["sky,sea", np.nan, "sky"]}),
        lambda a, b, c: pd.DataFrame({"sky": [1.0, 0, 1], "sea": [True, False, False]}, [str(a), str(b), str(c)]),
        lambda a, b, c: pd.DataFrame({"image": [a, a, b, c], "tag": ["sky", "sea", None, "sky"]}, [7, 5, 3, 1]),
        lambda a, b, c: pa.table({"image": [a.name, b.name, c.name], "tags": [["sky", "sea"], [], ["sky"]]}),
    ],
)
def test_labels_from_a_program(make, photos, monkeypatch):
    monkeypatch.chdir(photos)
    labels = read_labels(make(*(photos / f"{n}.jpg" for n in range(3))), strict=True)
    found = {image.path.name: image.concepts for image in labels.images}
    assert found == {"0.jpg": ("sky", "sea"), "1.jpg": (), "2.jpg": ("sky",)}


def test_faults_in_labels_from_a_program_are_named(photos):
    labels = read_labels({"0.jpg": ["sky"], "1.jpg": [1.5], "2.jpg": "sea", "gone.jpg": ["sky"]}, photos)
    assert [item for item, _ in labels.skipped] == ["the labels, row 2", "the labels, row 4"]
    for given, cause in (({}, "no photo a concept"), ([("0.jpg", "sky")], "from list"), ({"x": "a"}, "missing")):
        with pytest.raises(InputError, match=cause):
            read_labels(given, photos)


def test_a_line_may_hold_a_path(read):
    found = read('[Tiere] > Haustiere > Hund\n  {Köter}\n  Pudel\n[Tiere] > Vogel\n"a > b"\nc>d\n')
    kinds = {"tiere": ["haustiere", "vogel"], "haustiere": ["hund"], "hund": ["pudel"]}
    assert found == Vocabulary(["haustiere", "hund", "pudel", "vogel", "a > b", "c>d"], kinds, {"hund": ["köter"]})
    assert (found.spellings["tiere"], found.spellings["hund"]) == ("Tiere", "Hund")
