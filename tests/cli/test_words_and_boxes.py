"""Presets, added words, kinds and boxes, through the commands."""

import csv
import dataclasses
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gpu_hcp
from gpu_hcp import Index, Model
from gpu_hcp.backbones.spec import BUILT_IN, PRESETS, ModelSpec
from gpu_hcp.labels import read_labels
from gpu_hcp.tagging.everyday import default_words
from write_released import RELEASED


@pytest.fixture(autouse=True)
def _tiny_presets(backbone, tmp_path, monkeypatch):
    spec = ModelSpec.named(backbone)
    monkeypatch.setitem(BUILT_IN, "siglip2", spec)
    monkeypatch.setitem(PRESETS, "balanced", spec)
    monkeypatch.setitem(PRESETS, "fast", replace(spec, input_side=24, grid=3, resized=True))
    monkeypatch.chdir(tmp_path)
    Path("more.txt").write_text("Our van\ndog\n\tRex\n")


def concepts_of(index):
    return Index.open(index).model.concepts


def test_no_model_means_zero_shot_with_everyday_words(run, photos):
    tagged = run("annotate", photos).records
    run("index", photos, "--out", "i")
    model = run("info", "i").fields["model"]
    assert (model["concepts"], model["preset"], model["regions"]) == (len(default_words().concepts), "balanced", True)
    assert [len(row["tags"]) for row in tagged] == [5] * 6
    for options in ([], ["--confident"], ["--top", 16], ["--boxes"]):
        direct, stored = (run(*words, *options).records for words in (("annotate", photos), ("export", "i")))
        assert [row["tags"] for row in direct] == [row["tags"] for row in stored]


def test_an_index_keeps_its_preset_and_words_until_it_is_rescored(run, photos, decoded):
    command = "index", photos, "--out", "i"
    run(*command, "--preset", "fast", "--add", "more.txt")
    assert concepts_of("i") == [*default_words().concepts, "our van", "rex"]
    assert run(*command, "--preset", "fast", "--add", "more.txt").fields["unchanged"] == 6
    Path("other.txt").write_text("zorb")
    for option, value in (("--preset", "balanced"), ("--add", "other.txt")):
        assert f"Leave out {option} " in run(*command, option, value, code=1).err
    decoded.clear()
    run("rescore", "i", "--add", "other.txt")
    assert (concepts_of("i")[-2:], run("info", "i").fields["model"]["preset"], decoded) == (["rex", "zorb"], "fast", [])
    run("rescore", "i", "--preset", "balanced")
    assert (concepts_of("i")[-1], run("info", "i").fields["model"]["preset"], len(decoded)) == ("zorb", "balanced", 6)


def test_boxes_are_in_the_upright_photos_pixels_in_every_format(run, photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photos / "0.jpg").save("turned.jpg", exif=exif)
    command = "annotate", "turned.jpg", "--boxes"
    record = run(*command).fields
    boxes = [tag["box"] for tag in record["tags"]]
    assert (record["width"], record["height"], len(boxes)) == (96, 128, 5)
    assert all(0 <= x < x + width <= 96 and 0 <= y < y + height <= 128 for x, y, width, height in boxes)
    for name in ("t.csv", "t.parquet"):
        run(*command, "--out", name)
    for rows in (csv.DictReader(Path("t.csv").read_text().splitlines()), pq.read_table("t.parquet").to_pylist()):
        assert [[int(row[f"box_{part}"]) for part in ("x", "y", "width", "height")] for row in rows] == boxes
    assert list(run("annotate", "turned.jpg").fields["tags"][0]) == ["concept", "score"]


def test_keep_general_leaves_the_trained_concepts_as_they_are(run, scenes, photos, linear_path):
    run("train", scenes / "train.csv", "--keep-general", "--out", "both.h5")
    both, trained = Model.load("both.h5"), Model.load(linear_path)
    general = gpu_hcp.train(method="zero-shot")
    others = [concept for concept in general.concepts if concept not in trained.concepts]
    assert both.concepts == trained.concepts + others
    scores, columns = both.scores(photos)[1], list(map(general.concepts.index, others))
    np.testing.assert_allclose(scores[:, :9], trained.scores(photos)[1], atol=1e-4)
    np.testing.assert_allclose(scores[:, 9:], general.scores(photos)[1][:, columns], rtol=1e-3)
    np.testing.assert_array_equal(both.thresholds[:9], trained.thresholds)
    np.testing.assert_array_equal(both.refine(scores)[:, 9:], scores[:, 9:])
    assert run("evaluate", scenes / "test.csv", "--model", "both.h5").fields["map"] > 0.8
    for unchanged in (0, 6):
        assert (
            run("index", photos, "--model", "both.h5", "--add", "more.txt", "--out", "i").fields["unchanged"]
            == unchanged
        )
    assert run("search", "i", "--like", photos / "3.jpg").records[0]["path"] == "3.jpg"
    assert all("box" in tag for row in run("export", "i", "--confident", "--boxes").records for tag in row["tags"])


def test_words_are_added_to_a_trained_index_and_its_nightly_command_goes_on(run, photos, linear_path):
    command = "index", photos, "--model", linear_path, "--out", "i"
    run(*command)
    run("rescore", "i", "--add", "more.txt")
    assert concepts_of("i") == [*Model.load(linear_path).concepts, "our van", "dog", "rex"]
    assert run(*command).fields["unchanged"] == run(*command, "--add", "more.txt").fields["unchanged"] == 6
    assert "would lose" in run("rescore", "i", "--preset", "fast", code=2).err


def test_a_label_counts_for_the_concepts_above_it(run, scenes):
    Path("kinds.txt").write_text("coast\n\t{sand}\n\tsea\n")
    command = "train", scenes / "train.csv", "--vocabulary", "kinds.txt", "--out", "m.h5"
    rows = [line for line in (scenes / "train.csv").read_text().splitlines() if "sea" in line or "sand" in line]
    assert [row["examples"] for row in run(*command).fields["by_concept"]] == [len(rows), 20]
    run("evaluate", scenes / "test.csv", "--model", "m.h5", "--out", "by.jsonl")
    by_concept = {row["concept"]: row for row in map(json.loads, Path("by.jsonl").read_text().splitlines())}
    assert by_concept["coast"]["average_precision"] > 0.8


def test_evaluate_confident_counts_every_pair(run, scenes, linear_path):
    model, labels = Model.load(linear_path), read_labels(scenes / "test.csv")
    sure = model.scores([image.path for image in labels.images])[1] >= model.thresholds
    truth = labels.matrix(model.concepts)
    hits, fields = (
        (sure & truth).sum(),
        run("evaluate", scenes / "test.csv", "--model", linear_path, "--confident").fields,
    )
    expected = [hits / sure.sum(), hits / truth.sum(), 2 * hits / (sure.sum() + truth.sum())]
    assert [fields[f"confident_{name}"] for name in ("precision", "recall", "f1")] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("annotate photos --model m.h5 --boxes", "cannot give boxes"),
        ("annotate photos --model m.h5 --add more.txt", "cannot be changed"),
        ("annotate photos --model m.h5 --preset fast", "not both"),
        ("annotate photos --preset quick", "not one of balanced, fast"),
        ("export photos.idx --boxes", "cannot give boxes"),
        ("export photos.idx --boxes --xmp", "no boxes"),
        ("annotate photos --model m.h5 --language de", "that of your own words"),
        ("train l.csv --features gist --keep-general --out n.h5", "reads text"),
        ("train l.csv --features dinov2 --preset fast --out n.h5", "its own backbone"),
        ("evaluate l.csv --scores l.csv --confident", "Leave out --scores"),
    ],
)
def test_options_that_do_not_go_together(line, cause, run, index, model_path, scenes):
    shutil.copy(model_path, "m.h5")
    shutil.copy(scenes / "train.csv", "l.csv")
    assert cause in run(*line.split(), code=2).err


@pytest.fixture
def old(run, tmp_path, monkeypatch):
    """A released index of a zero-shot model with no regions, in its release's folder."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-1", tmp_path / "old"))
    run("index", "photos", "--model", "zero-shot.h5", "--out", "old.idx")
    return "old.idx"


def test_an_old_index_keeps_its_backbone_for_other_words(run, old, decoded):
    before = run("info", old).fields["model"]
    run("rescore", old, "--vocabulary", "../more.txt")
    after = run("info", old).fields["model"]
    assert (after["embedding_space"], after["regions"], after["concepts"]) == (before["embedding_space"], False, 3)
    assert (len(run("export", old).records), decoded) == (5, [])


def test_an_old_index_takes_a_newly_trained_model(run, old, linear_path):
    run("rescore", old, "--model", linear_path)
    stored, direct = run("export", old).records, run("annotate", "photos", "--model", linear_path).records
    assert [row["tags"] for row in stored] == [row["tags"] for row in direct]


def test_an_old_default_index_is_told_once_of_better_tags(run, old, monkeypatch):
    model = Model.load("zero-shot.h5")
    model.record = dataclasses.replace(model.record, features="siglip")
    monkeypatch.setattr(Index, "model", model)
    said = [run("index", "photos", "--out", old, *quiet).err for quiet in (["--quiet"], [], [])]
    assert [each.count("rescore old.idx --preset balanced") for each in said] == [0, 1, 0]
