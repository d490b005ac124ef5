"""Teaching, with a tiny backbone, which tells the generated scenes apart by their colours."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import gpu_hcp
from gpu_hcp import Index, IndexLockedError, InputError, Model, UsageError
from gpu_hcp.core.metrics import mean_average_precision
from gpu_hcp.index.locks import locked
from gpu_hcp.index.tags import KEPT_SCORES, all_tags, tags_of, untaught_tags, with_taught
from gpu_hcp.labels import read_labels
from gpu_hcp.model.hierarchy import Link, Propagation
from gpu_hcp.model.tags import ranked
from gpu_hcp.teaching import answering, concept_trainer
from index_checks import assert_no_strays


@pytest.fixture(scope="module")
def made(scenes, backbone, tmp_path_factory):
    """All of ``scenes``, under twenty words that mean nothing to the backbone."""
    folder = tmp_path_factory.mktemp("made") / "index"
    model = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=list("abcdefghijklmnopqrst"), device="cpu")
    Index.create(folder, model).update(scenes / "images")
    return folder


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made, tmp_path / "photos.idx")


@pytest.fixture(scope="module")
def sea(scenes):
    """The photos with it, and those without."""
    images = [image for split in ("train", "test") for image in read_labels(scenes / f"{split}.json").images]
    return [[str(image.path) for image in images if ("sea" in image.concepts) == wanted] for wanted in (True, False)]


def scores_of(index, concept):
    return {hit.image: hit.score for hit in index.search(with_concepts=concept, min_score=0, top=None)}


def everything(folder):
    index = Index.open(folder, verify=True)
    tags = list(index.annotations(16, boxes=bool(index.regions))), list(index.annotations(confident=True))
    return index.model.fingerprint, tags


def outside(photo, path):
    Image.open(photo).rotate(2).save(path)
    return path


@pytest.mark.parametrize("compiled_rows", [1, 10**6])
def test_five_photos_teach_a_concept(folder, sea, run, decoded, compiled_rows, monkeypatch):
    monkeypatch.setattr(concept_trainer, "COMPILED_ROWS", compiled_rows)
    monkeypatch.setattr("gpu_hcp.search.lookup.read_file", None)
    said = run("teach", folder, " Our  Bay", "--yes", *sea[0][:3], "--no", sea[1][0], "--yes", *sea[0][3:5]).fields
    index = Index.open(folder, verify=True)
    matches, scores = (
        {hit.image for hit in index.search(with_concepts="our bay", top=None)},
        scores_of(index, "our bay"),
    )
    assert said == {"concept": "our bay", "yes": 5, "no": 1, "matches": len(matches), "generation": index.generation}
    unseen = [*sea[0][5:], *sea[1][1:]]
    truth = np.isin(unseen, sea[0])
    assert mean_average_precision(np.array([[scores[each]] for each in unseen]), truth[:, None]) > 0.9
    assert 2 * len(matches & set(sea[0])) / (len(matches) + len(sea[0])) > 0.5
    assert (set(sea[0][:5]) <= matches, sea[1][0] in matches, len(decoded)) == (True, False, 6)
    tagged = (photo for photo in index.annotations(confident=True, boxes=True) if "our bay" in dict(photo.tags))
    assert {photo.image for photo in tagged} == matches
    assert index.search(like=sea[0][0], top=1)[0].distance == pytest.approx(0, abs=1e-6)
    assert index.info()["model"]["taught"] == [{"concept": "our bay", "yes": 5, "no": 1}]
    assert_no_strays(folder)


def test_examples_accumulate_and_the_last_answer_counts(folder, sea, tmp_path):
    index, at_once = Index.open(folder), Index.open(shutil.copytree(folder, tmp_path / "other"))
    index.teach("bay", yes=sea[0][:2], no=sea[0][2])
    assert index.teach("bay", yes=sea[0][1:4], no=sea[1][:2]) == at_once.teach("bay", yes=sea[0][:4], no=sea[1][:2])
    assert scores_of(index, "bay") == scores_of(at_once, "bay")
    assert index.teach("bay").yes == 4


def test_forgetting_restores_every_tag(folder, sea, run):
    before, index = everything(folder), Index.open(folder)
    index.teach("bay", yes=sea[0][:5])
    with_one = everything(folder)
    index.teach("c", no=sea[0][:2])
    index.teach("town", yes=sea[1][:5])
    assert everything(folder) != with_one
    for concept in ("c", "town"):
        run("teach", folder, concept, "--forget")
    assert everything(folder) == with_one
    assert run("teach", folder, "bay", "--forget").fields["matches"] == 0
    assert everything(folder) == before
    assert "never taught 'bay'" in run("teach", folder, "bay", "--forget", code=1).err


def test_a_models_own_concept_is_corrected_and_otherwise_kept(linear_path, scenes, sea, tmp_path):
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    index.update(scenes / "images")
    before, others = {hit.image for hit in index.search(with_concepts="sea", top=None)}, scores_of(index, "sky")
    wrong = sorted(before)[0]
    index.teach("sea", no=wrong)
    after = {hit.image for hit in index.search(with_concepts="sea", top=None)}
    assert (wrong in after, after < before and len(after) > len(before) / 2, scores_of(index, "sky")) == (
        False,
        True,
        others,
    )
    assert index.teach("sea", yes=sea[1][0]).matches == len(index.search(with_concepts="sea", top=None))
    assert scores_of(index, "sea")[sea[1][0]] == 1


@pytest.mark.parametrize("concept", ["bay", "c"])
@pytest.mark.parametrize("regions", [None, 0])
def test_later_photos_are_scored_alike_and_reach_sidecars(made, scenes, sea, concept, regions, run, tmp_path):
    index = Index.create(tmp_path / "i", Index.open(made).model, regions=regions)
    index.update(scenes / "images")
    index.teach(concept, yes=sea[0][:5], no=sea[1][:2])
    generation, copies = index.generation, shutil.copytree(scenes / "images", tmp_path / "copies")
    assert run("index", copies, "--out", tmp_path / "i").fields["indexed"] == 84
    scores = scores_of(index := Index.open(tmp_path / "i", verify=True), concept)
    for name in os.listdir(copies):
        assert scores[str(copies / name)] == pytest.approx(scores[str(scenes / "images" / name)], abs=2e-3)
    assert len(list(index.annotations(since=generation))) == 84
    run("export", tmp_path / "i", "--xmp", "--under", copies)
    assert f">{concept}<" in (copies / (os.path.basename(sea[0][0]) + ".xmp")).read_text()
    index.model.save(tmp_path / "taught.h5")
    names, direct = Model.load(tmp_path / "taught.h5").scores(copies)
    expected = [scores[name] for name in names]
    assert regions == 0 or direct[:, index.model.concepts.index(concept)] == pytest.approx(expected, abs=2e-3)


def test_lessons_survive_every_kind_of_rescore(folder, sea, backbone, linear_path, model_path, run, tmp_path, decoded):
    from tiny_backbones import write_siglip

    (tmp_path / "words.txt").write_text("one\ntwo\n")
    other = gpu_hcp.train(method="zero-shot", features=f"hf:{write_siglip(tmp_path / 'b', 1)}", vocabulary=["x"])
    other.save(tmp_path / "other.h5")
    run("teach", folder, "bay", "--yes", *sea[0][:3], gone := outside(sea[0][3], tmp_path / "a.png"), "--no", sea[1][0])
    run("teach", folder, "c", "--no", sea[1][1])
    gone.unlink()
    for option in [
        ("--add", tmp_path / "words.txt"),
        ("--vocabulary", tmp_path / "words.txt"),
        ("--model", linear_path),
        ("--regions", 0),
        ("--regions", 2),
        ("--model", tmp_path / "other.h5"),
    ]:
        run("rescore", folder, *option)
        index = Index.open(folder, verify=True)
        assert index.model.taught_summary() == [
            {"concept": "bay", "yes": 4, "no": 1},
            {"concept": "c", "yes": 0, "no": 1},
        ]
        assert index.model.examples["bay"].seen.embeddings.any(1).all()
        scores = scores_of(index, "bay")
        assert np.mean([scores[each] for each in sea[0][3:]]) > 2 * np.mean([scores[each] for each in sea[1]])
        del index
    assert "Forget them first" in run("rescore", folder, "--model", model_path, code=2).err
    run("index", os.path.dirname(sea[0][0]), "--out", folder, "--model", tmp_path / "other.h5")
    assert_no_strays(folder)


def test_bad_examples_are_named_and_change_nothing(folder, sea, run, tmp_path, monkeypatch):
    (tmp_path / "broken.jpg").write_bytes(b"no photo")
    (tmp_path / "empty").mkdir()
    before, copy = {path.name: path.read_bytes() for path in folder.iterdir()}, shutil.copy(sea[0][0], tmp_path)
    monkeypatch.setattr(answering, "MAX_EXAMPLES", 20)
    for words, code, message in [
        (["bay", "--yes", sea[0][0], tmp_path / "broken.jpg", tmp_path / "away.jpg"], 1, "away.jpg: no such file"),
        (["bay", "--yes", sea[0][0], "--no", tmp_path / "broken.jpg"], 1, "broken.jpg: not a JPEG"),
        (["bay", "--yes", sea[0][0], "--no", copy], 1, "both a yes and a no"),
        (["bay", "--yes", tmp_path / "empty"], 1, "no photos in"),
        (["bay", "--yes", os.path.dirname(sea[0][0])], 1, "20 examples"),
        (["bay", "--no", sea[0][0]], 2, "at least one yes"),
        (["bay"], 2, "give photos"),
        ([" ", "--yes", sea[0][0]], 2, "needs a name"),
        (["bay", "--forget", "--yes", sea[0][0]], 2, "takes no examples"),
    ]:
        assert message in run("teach", folder, *words, code=code).err
    with locked(folder), pytest.raises(IndexLockedError):
        Index.open(folder).teach("bay", yes=sea[0][0])
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_an_index_with_no_embeddings_or_no_photos_says_so(index, made, photos, tmp_path):
    with pytest.raises(UsageError, match="has no embeddings"):
        index.teach("bay", yes=photos / "0.jpg")
    with pytest.raises(InputError, match="holds no photo"):
        Index.create(tmp_path / "empty", Index.open(made).model).teach("bay", yes=photos / "0.jpg")


@pytest.mark.parametrize("count", [1, 2, 6])
def test_tiny_collections_pictures_in_memory_and_named_rows(made, photos, tmp_path, count):
    index = Index.create(tmp_path / "i", Index.open(made).model)
    index.update(sorted(photos.iterdir())[:count])
    index.add_signatures(["before"], [[0.9]], concepts=["a"])
    index.teach("bay", yes=[photos / "0.jpg", Image.open(photos / "0.jpg").rotate(3)])
    index.teach("a", no=photos / "0.jpg")
    index.add_signatures(["after"], [[0.8, 0.7]], concepts=["bay", "b"])
    scores = scores_of(index, "bay")
    assert (scores[str(photos / "0.jpg")], scores["before"], scores["after"]) == (1, 0, np.float32(0.8))
    assert (np.isfinite(list(scores.values())).all(), scores_of(index, "a")["before"]) == (True, np.float32(0.9))


def test_the_least_sure_photos_are_unanswered_and_nearest_to_the_threshold(folder, sea):
    index = Index.open(folder)
    index.teach("bay", yes=sea[0][:5], no=sea[1][:1])
    rest = {image: score for image, score in scores_of(index, "bay").items() if image not in sea[0][:5] + sea[1][:1]}
    assert [hit.image for hit in index.least_sure("bay", 7)] == sorted(rest, key=lambda i: abs(rest[i] - 0.5))[:7]
    assert {hit.image for hit in index.least_sure("bay", 1000)} == set(rest)


@pytest.mark.parametrize("seed", range(20))
def test_merged_tags_are_those_of_the_whole_matrix(seed):
    random, own = np.random.default_rng(seed), [3, 16, 40][seed % 3]
    thresholds, scores = random.uniform(0.2, 0.9, own + 2).astype("f4"), random.random((9, own + 2), np.float32)
    untaught = tags_of(ranked(scores[:, :own], KEPT_SCORES, thresholds[:own]), thresholds[:own])
    columns = [own + 1, own, 1]
    scores[:, 1] = np.maximum(scores[:, 1], random.random(9))
    merged, expected = (
        with_taught(untaught, scores[:, columns], columns, Propagation([], thresholds)),
        tags_of(ranked(scores, 16, thresholds), thresholds),
    )
    for rows, wanted in ((merged, expected), (untaught_tags(merged), untaught)):
        np.testing.assert_array_equal(all_tags(rows), all_tags(wanted))


def test_a_corrected_concept_stays_ahead_of_a_narrower_one_of_the_same_score():
    scores, thresholds = np.array([[0.9, 0.9, 0.2]], np.float32), np.full(3, 0.5, np.float32)
    untaught = tags_of(ranked(scores, 16, thresholds), thresholds)
    assert with_taught(untaught, scores[:, :1], [0], Propagation([], thresholds)).concept.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("labels", ["train.csv", "train.json"])
def test_training_from_an_index_gives_what_the_photos_do(folder, scenes, backbone, labels, run, decoded, tmp_path):
    run("train", scenes / labels, "--index", folder, "--out", tmp_path / "m.h5")
    assert decoded == []
    models = Model.load(tmp_path / "m.h5"), gpu_hcp.train(scenes / labels, features=backbone)
    assert ["detectors" in each.record.scorer for each in models] == [labels == "train.json"] * 2
    ours, theirs = (each.scores(scenes / "images")[1] for each in models)
    assert np.abs(ours - theirs).mean() < (0.02 if labels == "train.json" else 1e-4)
    decoded.clear()
    run("rescore", folder, "--model", tmp_path / "m.h5")
    assert decoded == []


def test_training_reads_what_the_index_lacks_and_needs_no_other_file(made, photos, run, tmp_path, decoded):
    Index.create(tmp_path / "i", Index.open(made).model).update(sorted(photos.iterdir())[:4])
    lines = [json.dumps({"image": f"photos/{n}.jpg", "tags": ["ab"[n % 2]]}) for n in range(6)]
    (tmp_path / "labels.jsonl").write_text("\n".join(lines))
    for number in range(4):
        (photos / f"{number}.jpg").unlink()
    (photos / "5.jpg").write_bytes(b"broken")
    decoded.clear()
    command = "train", tmp_path / "labels.jsonl", "--index", tmp_path / "i", "--out", tmp_path / "m.h5"
    done = run(*command, code=3)
    assert (done.fields["training_images"], "5.jpg: not a JPEG" in done.err, len(decoded)) == (5, True, 2)
    for option, message in [
        (("--preset", "fast"), "made with"),
        (("--features", "gist"), "made with"),
    ]:
        assert message in run(*command, *option, code=2).err


def test_the_first_no_photo_of_a_new_concept_costs_no_right_photo_its_tag(folder, sea):
    index = Index.open(folder)
    index.teach("bay", yes=sea[0][:5])
    before = scores_of(index, "bay")
    index.teach("bay", no=(wrong := max(sea[1], key=before.get)))
    after = scores_of(index, "bay")
    assert [after[photo] for photo in sea[0]] == pytest.approx([before[photo] for photo in sea[0]], abs=0.1)
    assert [photo for photo in sea[0] if before[photo] > 0.6 and after[photo] < 0.5] == []
    assert (after[wrong] < 1e-9, len(index.model.taught["bay"].look_alikes.radii)) == (True, 1)


@pytest.mark.parametrize("seed", range(10))
def test_a_raised_concept_gives_each_broader_one_once(seed):
    random, count = np.random.default_rng(seed), [5, 16, 40][seed % 3]
    thresholds, scores = np.full(count, 0.5, "f4"), random.random((30, count), np.float32)
    untaught = tags_of(ranked(scores, KEPT_SCORES, thresholds), thresholds)
    taught = np.maximum(scores[:, 1], random.random(30, np.float32))
    merged = with_taught(untaught, taught[:, None], [1], Propagation([Link(0, 0.5, [], [0, 3])], thresholds))
    raised = (scores[:, 1] < 0.5) & (taught >= 0.5)
    scores[np.ix_(raised, [0, 3])] = np.maximum(scores[np.ix_(raised, [0, 3])], taught[raised, None])
    scores[:, 1] = taught
    expected = tags_of(ranked(scores, KEPT_SCORES, thresholds), thresholds)
    assert raised.any()
    assert sorted(zip(*all_tags(merged), strict=True)) == sorted(zip(*all_tags(expected), strict=True))
