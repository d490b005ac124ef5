"""Which hits of a text are confident. The limits on distances are tested with the real backbone."""

import pyarrow.parquet as pq
import pytest

import gpu_hcp
from gpu_hcp import UsageError
from gpu_hcp.search.text_search import word_count


@pytest.fixture
def animals(animals_model, photos, tmp_path):
    """The dogs are in 4.jpg and 5.jpg."""
    index = gpu_hcp.Index.create(tmp_path / "i", animals_model)
    index.update(photos)
    index.tag("animal", no=photos)
    index.tag("beagle", yes=[photos / "4.jpg", photos / "5.jpg"])
    return index


@pytest.mark.parametrize("text", ["dog", "A  Dog", "dogs", "Hund"])
def test_a_concept_is_judged_by_its_tag_and_selected_before_the_ranking(animals, text):
    hits = animals.search(text=text)
    assert sorted(hit.path for hit in hits if hit.confident) == ["4.jpg", "5.jpg"]
    best = next(hit for hit in hits if hit.confident)
    assert [(hit.path, hit.rank) for hit in animals.search(text=["cat", text], confident=True, top=1)] == [
        (best.path, 1)
    ]


@pytest.mark.parametrize("text", ["animals", "An animal", "Tiere", "our pets"])
def test_a_heading_is_judged_by_the_tags_under_it(backbone, photos, tmp_path, text):
    others = "".join(f"thing {number}\n" for number in range(20))
    (words := tmp_path / "words.txt").write_text(f"[animal]\n\t[Our pets]\n\t\tdog\n\t\tcat\n{others}")
    model = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=words, device="cpu")
    (index := gpu_hcp.Index.create(tmp_path / "i", model)).update(photos)
    for concept, name in (("dog", "4.jpg"), ("cat", "1.jpg")):
        index.tag(concept, no=photos)
        index.tag(concept, yes=photos / name)
    index.tag("thing 0", yes=photos / "2.jpg")
    assert sorted(hit.path for hit in index.search(text=text) if hit.confident) == ["1.jpg", "4.jpg"]
    assert sorted(hit.path for hit in index.search(text=text, confident=True)) == ["1.jpg", "4.jpg"]


def test_the_command_says_which_text_nothing_matches(animals, run, tmp_path):
    found = run("search", tmp_path / "i", "--text", "dog", "--text", "cat", "--confident")
    assert [hit["query"] for hit in found.records] == ["dog", "dog"]
    assert "no photo matches 'cat'" in found.err
    run("search", tmp_path / "i", "--text", "dog", "--out", tmp_path / "hits.parquet")
    assert sorted(pq.read_table(tmp_path / "hits.parquet")["confident"].to_pylist()) == [False] * 4 + [True] * 2


def test_confidence_is_not_made_up(animals, photos):
    assert {hit.confident for hit in animals.search(text="a red boat", like=photos / "0.jpg")} == {None}
    with pytest.raises(UsageError, match="not known how near"):
        animals.search(text="a red boat", confident=True)
    with pytest.raises(UsageError, match="Give --text"):
        animals.search(like=photos / "0.jpg", confident=True)


@pytest.mark.parametrize(("text", "count"), [("The red  boat", 2), ("長頸鹿", 2), ("一群警官在草地上站着", 5)])
def test_words_are_counted_in_any_script(text, count):
    assert word_count(text) == count
