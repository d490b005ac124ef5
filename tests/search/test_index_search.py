import os
import shutil
from dataclasses import replace

import numpy as np
import ot
import pytest
from PIL import Image

import gpu_hcp
from gpu_hcp import Index, InputError, Model, StorageError, UsageError
from gpu_hcp.search import distances
from reference.index import read_rows


@pytest.fixture(scope="module")
def wide(backbone, tmp_path_factory):
    """A model of 40 concepts, each with the threshold 0.5."""
    path = tmp_path_factory.mktemp("wide") / "words.txt"
    path.write_text("\n".join(f"word {n}" for n in range(40)))
    record = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=path).record
    return Model(replace(record, thresholds=np.full(40, 0.5, np.float32)), "cpu")


@pytest.fixture
def scored(wide, tmp_path, segments_of):
    """An index of several segments with dead rows, and its rows' names and scores."""
    segments_of(32)
    random, index = np.random.default_rng(0), Index.create(tmp_path / "scored.idx", wide)
    scores, names = random.random((120, 40), np.float32), [f"row {n}" for n in random.permutation(120)]
    index.add_signatures(names, np.r_[scores[:110], scores[:10]])
    index.add_signatures(names[110:], scores[110:])
    return index, names, scores


@pytest.fixture
def embedded(linear_path, scenes, tmp_path, segments_of):
    segments_of(30)
    index = Index.create(tmp_path / "embedded.idx", Model.load(linear_path, "cpu"))
    index.update(scenes / "images")
    return index


def signature(scores):
    kept = np.where(scores >= np.sort(scores)[-16:][0], scores, 0).astype(np.float64)
    return kept / kept.sum()


def emd(first, second, model):
    return ot.emd2(signature(first), signature(second), model.ground_distance.astype(float))


def assert_ranked(hits, expected):
    assert [(hit.rank, hit.image) for hit in hits] == [(n + 1, row[1]) for n, row in enumerate(expected)]
    assert [hit.distance for hit in hits] == pytest.approx([row[0] for row in expected], abs=1e-5)


@pytest.mark.parametrize("filters", [{}, {"with_concepts": "Word 3", "without_concepts": ["word 7"]}])
def test_search_equals_brute_force_over_live_rows(scored, wide, filters):
    index, names, scores = scored
    passing = np.flatnonzero((scores[:, 3] >= 0.5) & (scores[:, 7] < 0.5)) if filters else range(120)
    queries = np.random.default_rng(1).random((3, 40), np.float32)
    hits = index.search(signature=queries, top=7, **filters)
    for number, query in enumerate(queries):
        expected = sorted((emd(query, scores[row], wide), names[row]) for row in passing)[:7]
        assert_ranked([hit for hit in hits if hit.query == number], expected)


def test_filters_alone_rank_by_the_weakest_score(scored):
    index, names, scores = scored
    for min_score in (None, 0.7):
        weakest = scores[:, [1, 2]].min(1)
        expected = sorted((-w, name) for w, name in zip(weakest, names, strict=True) if w >= (min_score or 0.5))
        hits = index.search(with_concepts=["word 1", "word 2"], min_score=min_score, top=None)
        assert [(-hit.score, hit.image) for hit in hits] == expected
        assert {(hit.query, hit.distance, hit.root, hit.content_hash) for hit in hits} == {(None,) * 4}
    lacking = sorted(name for name, row in zip(names, scores, strict=True) if row[5] < 0.5)
    assert [hit.image for hit in index.search(without_concepts="word 5", top=4)] == lacking[:4]


def test_requests_for_more_than_is_stored_are_refused(scored):
    index, _, scores = scored
    with pytest.raises(UsageError, match=r"cannot tell which photos reach 0\.1.*0\.5 or more"):
        index.search(with_concepts="word 1", min_score=0.1)
    with pytest.raises(UsageError, match="cannot give 17"):
        index.annotations(17)
    assert sum(len(photo.tags) for photo in index.annotations(confident=True)) == (scores >= 0.5).sum()


def test_stored_embeddings_widen_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(-1, 1024)
    np.testing.assert_array_equal(distances.widened(halves, np.empty(halves.shape, np.int32)), halves.astype("f4"))


def test_ties_break_by_image(wide, tmp_path):
    index, scores = Index.create(tmp_path / "i", wide), np.tile(np.linspace(0.1, 0.9, 40), (3, 1))
    index.add_signatures(["z", "b", "y"], scores)
    index.add_signatures(["=1", "x", "a"], scores)
    hits = index.search(signature=scores[0].tolist(), top=4)
    assert [hit.image for hit in hits] == ["=1", "a", "b", "x"]
    assert hits[0].concepts == ["word 39", "word 38", "word 37"]
    assert [hit.image for hit in index.search(with_concepts="word 39", top=4)] == ["=1", "a", "b", "x"]


@pytest.mark.parametrize("metric", ["cosine", "fused", "sinkhorn"])
def test_copies_come_by_image_under_every_metric(metric, linear_path, photos, tmp_path):
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    for name in "zcyb":
        index.update(shutil.copy(photos / "0.jpg", photos / f"{name}.jpg"))
    assert [hit.path for hit in index.search(like=photos / "0.jpg", metric=metric, top=3)] == [
        "b.jpg",
        "c.jpg",
        "y.jpg",
    ]


def test_bad_signatures_add_nothing(scored):
    index, ones = scored[0], np.ones((2, 40))
    for names, scores, cause in [
        (["a"], ones, "1 names for 2 rows"),
        (["a", "a"], ones, "twice"),
        (["a", "b\0"], ones, "cannot name a row"),
        (["a", 7], ones, "cannot name a row"),
        (["a", "b"], ones * [[1], [0]], "'b' are all 0"),
        (["a", "b"], ones * 3, "not logits"),
    ]:
        with pytest.raises(InputError, match=cause):
            index.add_signatures(names, scores)
    assert len(index) == 120


@pytest.mark.parametrize("metric", ["cosine", "fused"])
def test_search_by_embedding_equals_brute_force(metric, embedded, tmp_path):
    rows, model = read_rows(tmp_path / "embedded.idx"), embedded.model
    embedded.add_signatures(["no embedding"], np.ones((1, 9)))
    for row in rows:
        row["dense"] = np.array(row["scores"])[np.argsort(row["concepts"])]
        row["embedding"] = np.array(row["embedding"]) / np.linalg.norm(row["embedding"])

    def distance(query, row):
        cosine = 1 - query["embedding"] @ row["embedding"]
        return (
            cosine
            if metric == "cosine"
            else emd(query["dense"], row["dense"], model) + distances.COSINE_WEIGHT * cosine
        )

    for query in rows[::30]:
        hits = embedded.search(like=query["image"], metric=metric, top=None)
        expected = {row["image"]: distance(query, row) for row in rows}
        assert {hit.image: hit.distance for hit in hits} == pytest.approx(expected, abs=5e-3)
        assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)
        assert embedded.search(like=query["image"], metric=metric, top=5) == hits[:5]


def test_search_by_text(embedded, tmp_path):
    rows, text = read_rows(tmp_path / "embedded.idx"), embedded.model.embed_text(["a boat"])[0]
    expected = sorted((1 - text @ row["embedding"] / np.linalg.norm(row["embedding"]), row["image"]) for row in rows)
    hits = embedded.search(text="a boat", top=4, metric="cosine")
    assert_ranked(hits, expected[:4])
    assert {hit.query for hit in hits} == {"a boat"}


def test_rescoring_decodes_nothing_and_is_close_to_indexing_afresh(embedded, wide, scenes, tmp_path, decoded):
    reader, folder = Index.open(tmp_path / "embedded.idx", "cpu"), tmp_path / "embedded.idx"
    linear, before = reader.model, read_rows(folder)
    embedded.rescore(wide)
    assert (embedded.update(scenes / "images").unchanged, decoded) == (84, [])
    # Zero-shot scores from the photos have the cells in full, and these their codes.
    exact = np.log(wide.scores(scenes / "images")[1])
    pairs = [
        (np.log(row["scores"]), fresh[row["concepts"]]) for row, fresh in zip(read_rows(folder), exact, strict=True)
    ]
    assert np.corrcoef(np.concatenate(pairs, 1))[0, 1] > 0.9
    # Its files have been swept by now.
    assert reader.search(like=scenes / "images/coast_000.jpg")[0].concepts[0].startswith("word")
    embedded.rescore(linear)  # It reads the codes either way.
    for row, fresh in zip(read_rows(folder), before, strict=True):
        assert row == fresh | {"scores": pytest.approx(fresh["scores"], rel=1e-3)}


def test_scores_for_the_old_concepts_are_refused_after_a_rescore(embedded, wide, tmp_path):
    other = Index.open(tmp_path / "embedded.idx", "cpu")
    assert len(other.model.concepts) == 9
    embedded.rescore(wide)
    with pytest.raises(StorageError, match="rescored with other concepts"):
        other.add_signatures(["a"], np.ones((1, 9)))


def test_rows_with_no_photo_cannot_be_rescored(embedded, wide):
    embedded.add_signatures(["a"], np.ones((1, 9)))
    with pytest.raises(UsageError, match="add_signatures"):
        embedded.rescore(wide)


def test_each_query_finds_itself_first(index, photos):
    queries = [str(photos / "4.jpg"), str(photos / "1.jpg")]
    hits = index.search(like=queries, top=3)
    assert [(hit.query, hit.rank) for hit in hits] == [(query, n) for query in queries for n in (1, 2, 3)]
    assert [(hit.image, round(hit.distance, 4)) for hit in hits[::3]] == [(query, 0) for query in queries]
    with Image.open(queries[0]) as picture:
        assert index.search(like=picture)[0].image == queries[0]


def test_search_sees_the_rows_of_an_update(model, photos, tmp_path):
    index = Index.create(tmp_path / "i", model)
    assert index.search(like=photos / "0.jpg") == index.search(with_concepts="sky") == []
    index.update([photos])
    assert len(index.search(like=photos / "0.jpg")) == 6


def test_bad_queries_are_explained(index, photos):
    ones = np.ones(len(index.model.concepts))
    os.truncate(photos / "0.jpg", 0)
    for arguments, cause in [
        ({}, "nothing to search for"),
        ({"like": photos / "0.jpg"}, r"0\.jpg: the file is empty"),
        ({"like": []}, "no photo"),
        ({"like": photos / "1.jpg", "metric": "fused"}, "needs embeddings"),
        ({"text": "sea"}, "needs embeddings"),
        ({"text": " "}, "is empty"),
        ({"text": "sea", "metric": "emd"}, "Use regions or cosine"),
        ({"with_concepts": "bilding"}, "Did you mean 'building'"),
        ({"with_concepts": "sky", "min_score": 2}, "between 0 and 1"),
        ({"signature": ones, "top": 0}, "top must be"),
        ({"signature": ones, "metric": "l2"}, "unknown metric"),
        ({"signature": ones * 0}, "empty"),
        ({"signature": ones * 5}, "not logits"),
        ({"signature": [[1], [1, 0]]}, "scores"),
    ]:
        with pytest.raises(InputError, match=cause):
            index.search(**arguments)
