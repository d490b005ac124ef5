"""Answers by ``tag`` and ``teach``: what they change, and what they outlast."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

import gpu_hcp
from gpu_hcp import Index, Model, StorageError
from gpu_hcp.index.executor import LocalExecutor
from gpu_hcp.io.labels import read_labels
from gpu_hcp.teaching import answering
from index_checks import assert_no_strays, flip_a_bit
from sidecar_files import edit, exiftool, sidecar_of, tags, write_photo
from write_released import RELEASED, ROOT


@pytest.fixture
def album(tmp_path):
    (tmp_path / "album").mkdir()
    return [write_photo(tmp_path / f"album/{number}.jpg", picture=number) for number in range(6)]


@pytest.fixture
def folder(animals_model, album, tmp_path):
    Index.create(tmp_path / "i", animals_model).update(tmp_path / "album")
    return tmp_path / "i"


def confident(folder):
    photos = Index.open(folder, verify=True).annotations(confident=True)
    return {os.path.basename(photo.image): dict(photo.tags) for photo in photos}


def matches(folder, concept):
    return {os.path.basename(hit.image) for hit in Index.open(folder).search(with_concepts=concept, top=None)}


def listed(folder, concept=None):
    answers = Index.open(folder).answers(concept)
    return [(os.path.basename(each.image), each.concept, each.answer) for each in answers]


def forbid_the_backbone(monkeypatch):
    monkeypatch.setattr(LocalExecutor, "__init__", None)


def test_an_answer_changes_its_own_photo_alone(folder, album, run, decoded):
    before, generation = confident(folder), Index.open(folder).generation
    said = run("tag", folder, "Wedding 2024", "--yes", album[0]).fields
    assert said == {"concept": "wedding 2024", "yes": 1, "no": 0, "generation": generation + 1}
    assert confident(folder) == before | {"0.jpg": before["0.jpg"] | {"wedding 2024": 1}}
    (changed,) = run("export", folder, "--since", generation, "--top", 1).records
    assert (changed["image"], changed["change"]) == (str(album[0]), "updated")
    assert changed["tags"] == [{"concept": "wedding 2024", "score": 1}]
    assert run("search", folder, "--with", "wedding 2024", "--paths").out == f"{album[0]}\n"
    assert len(run("search", folder, "--without", "wedding 2024", "--all").records) == 5
    assert decoded == []
    assert_no_strays(folder)


def test_a_yes_gives_the_broader_concepts_and_a_no_takes_the_narrower(folder, album):
    index = Index.open(folder)
    index.tag("beagle", yes=album[:2])
    index.tag("dog", no=album[1])
    now = confident(folder)
    assert [now["0.jpg"][concept] for concept in ("beagle", "dog", "animal")] == [1, 1, 1]
    assert not {"beagle", "dog"} & now["1.jpg"].keys()
    for concept in ("beagle", "dog"):
        assert ("0.jpg" in matches(folder, concept), "1.jpg" in matches(folder, concept)) == (True, False)
    best = {photo.image: dict(photo.tags) for photo in index.annotations(16)}
    assert not {"beagle", "dog"} & best[str(album[1])].keys()


@pytest.mark.parametrize("command", ["tag", "teach"])
def test_answers_are_listed_and_undone_one_by_one(folder, album, run, command):
    before = confident(folder)
    run(command, folder, "cat", "--yes", album[0])
    with_one = confident(folder)
    run(command, folder, "cat", "--no", album[1])
    assert run(command, folder, "cat", "--list").records == [
        {"image": str(album[0]), "concept": "cat", "answer": "yes"},
        {"image": str(album[1]), "concept": "cat", "answer": "no"},
    ]
    assert run(command, folder, "dog", "--list").records == []
    generation = Index.open(folder).generation
    run(command, folder, "cat", "--undo", album[1])
    assert (confident(folder), listed(folder)) == (with_one, [("0.jpg", "cat", "yes")])
    assert str(album[1]) in {row["image"] for row in run("export", folder, "--since", generation).records}
    assert "has no answer" in run(command, folder, "cat", "--undo", album[1], code=1).err
    album[0].unlink()
    run("index", album[0].parent, "--out", folder, "--prune")
    run(command, folder, "cat", "--undo", album[0])
    del before["0.jpg"]
    assert (confident(folder), listed(folder)) == (before, [])


def test_bad_answers_are_named_and_change_nothing(folder, album, run, tmp_path, monkeypatch):
    stranger, copy = write_photo(tmp_path / "other.jpg", picture=9), shutil.copy(album[0], tmp_path / "copy.jpg")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(answering, "MAX_ANSWERS", 5)
    for words, code, message in [
        (["cat", "--yes", album[0], stranger], 1, "does not hold " + str(stranger)),
        (["cat", "--yes", album[0], "--no", copy], 1, "both a yes and a no"),
        (["cat", "--yes", album[0].parent], 1, "5 answers"),
        (["cat"], 2, "give photos"),
        (["cat", "--list", "--yes", album[0]], 2, "Give it alone"),
        (["--yes", album[0]], 2, "give the concept"),
    ]:
        assert message in run("tag", folder, *words, code=code).err
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_rating_a_photo_keeps_its_answers_and_runs_no_backbone(folder, album, suffix, monkeypatch):
    index, photo = Index.open(folder), write_photo(album[0].with_name(f"new.{suffix}"), picture=9)
    index.update(photo.parent)
    index.tag("ours", yes=photo)
    index.teach("cat", no=photo)
    before = confident(folder)
    exiftool("-overwrite_original", "-P", "-XMP:Rating=5", "-XMP:DateTimeOriginal=2020:02:03 04:05:06", photo)
    with monkeypatch.context() as patch:
        forbid_the_backbone(patch)
        update = index.update(photo.parent)
    assert (update.indexed, update.metadata_only, update.warnings, confident(folder)) == (1, 1, [], before)
    assert [hit.image for hit in index.search(taken_from="2020-02-03")] == [str(photo)]

    exiftool("-overwrite_original", "-XMP:Rating=2", photo)
    moved = photo.rename(photo.with_stem("moved"))
    index.update(photo.parent, prune=True)
    assert listed(folder) == [(moved.name, "ours", "yes"), (moved.name, "cat", "no")]
    assert matches(folder, "ours") == {moved.name}


def test_an_edit_that_turns_or_replaces_the_picture_is_tagged_again(folder, album):
    index = Index.open(folder)
    index.tag("ours", yes=album[:3])
    exiftool("-overwrite_original", "-Orientation#=6", album[0])
    write_photo(album[1], picture=9)
    Image.open(album[2]).save(album[2], quality=90)
    update = index.update(album[0].parent)
    assert (update.indexed, update.metadata_only, matches(folder, "ours")) == (3, 0, {"0.jpg", "2.jpg"})
    assert update.warnings == [f"{album[1]} is now another picture, so your answers about 'ours' do not apply to it"]


def test_a_pruned_photo_that_comes_back_has_its_answers(folder, album, tmp_path):
    index = Index.open(folder)
    index.tag("ours", yes=album[0])
    away = album[0].rename(tmp_path / "away.jpg")
    assert index.update(tmp_path / "album", prune=True).removed == 1
    away.rename(tmp_path / "album/back.jpg")
    index.update(tmp_path / "album")
    assert matches(folder, "ours") == {"back.jpg"}


def test_examples_that_were_rated_or_pruned_still_teach_after_a_rescore(animals_model, scenes, tmp_path, run):
    photos, labels = shutil.copytree(scenes / "images", tmp_path / "photos"), read_labels(scenes / "train.json")
    yes = [photos / image.path.name for image in labels.images if "sea" in image.concepts][:5]
    index = Index.create(folder := tmp_path / "i", animals_model)
    index.update(photos)
    index.teach("bay", yes=yes)
    exiftool("-overwrite_original", "-XMP:Rating=5", *yes[:3])
    yes[4].unlink()
    index.update(photos, prune=True)
    assert "whose photos are gone" not in run("rescore", folder, "--regions", 12).err
    found = matches(folder, "bay")
    assert {photo.name for photo in yes[:4]} < found
    assert sum(name.startswith("coast") for name in found) > 0.8 * len(found)
    assert Index.open(folder).model.examples["bay"].seen.embeddings.any(1).tolist() == [True] * 5


def test_a_saved_model_holds_no_picture(folder, album, tmp_path):
    index = Index.open(folder)
    index.teach("ours", yes=album[0])
    index.model.save(tmp_path / "shared.h5")
    assert all(index.model.examples["ours"].pictures)
    assert Model.load(tmp_path / "shared.h5").examples["ours"].pictures == [b""]
    assert b"JFIF" not in (tmp_path / "shared.h5").read_bytes()


def test_a_concept_that_a_rescore_drops_is_unknown_until_it_is_back(folder, album, animals_model, backbone, run):
    index = Index.open(folder)
    index.tag("cat", yes=album[0])
    index.teach("cat", no=album[0])
    index.tag("dog", yes=album[1])
    index.rescore(gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["sky", "sea"], device="cpu"))
    assert "'cat'" in run("search", folder, "--with", "cat", code=1).err
    assert matches(folder, "dog") == {"1.jpg"}
    index.rescore(animals_model)
    assert index.info()["model"]["taught"] == [{"concept": "cat", "yes": 0, "no": 1}]
    assert ("0.jpg" in matches(folder, "cat"), listed(folder, "cat")) == (False, [("0.jpg", "cat", "no")])


def test_a_merge_keeps_the_latest_of_all_parts_answers(folder, album, animals_model, tmp_path):
    first, second = Index.open(folder), Index.create(tmp_path / "j", animals_model)
    second.update(album[:3])
    second.tag("ours", yes=album[:3])
    first.tag("ours", yes=[album[1], album[4]], no=album[0])
    first.tag("ours", undo=album[1])
    second.teach("theirs", yes=album[2])
    Index.merge([folder, tmp_path / "j"], tmp_path / "all")
    assert matches(tmp_path / "all", "ours") == {"2.jpg", "4.jpg"}
    assert listed(tmp_path / "all", "theirs") == [("2.jpg", "theirs", "yes")]


@pytest.mark.parametrize("harm", [flip_a_bit, os.remove])
def test_damage_to_any_one_file_is_named_and_costs_no_answer(folder, album, run, tmp_path, harm):
    run("teach", folder, "ours", "--yes", *album[:2])
    run("tag", folder, "beagle", "--yes", album[2], "--no", album[3])
    run("index", album[0].parent, "--out", folder)
    answers, expected = listed(folder), {name: set(own) for name, own in confident(folder).items()}
    for name in sorted(set(os.listdir(folder)) - {"lock", "advised"}):
        shutil.rmtree(copy := tmp_path / "copy", ignore_errors=True)
        harm(shutil.copytree(folder, copy) / name)
        if name.startswith(("model", "answers")):
            assert [name in problem for problem in Index.open(copy, verify=False).verify()] == [True]
            assert len(Index.open(copy, verify=False).answers()) == len(answers)
        said = Index.open(copy, verify=False).update(album[0].parent).warnings
        assert name == "manifest-copy.json" or any(name in warning for warning in said)
        assert (listed(copy), {image: set(own) for image, own in confident(copy).items()}) == (answers, expected)


def test_answers_outlast_both_manifests_and_both_models(folder, album, animals_model, run):
    run("tag", folder, "ours", "--yes", album[0])
    run("tag", folder, "ours", "--yes", album[1])
    for path in folder.glob("manifest*"):
        path.unlink()
    run("index", album[0].parent, "--out", folder)
    for path in folder.glob("model-*"):
        flip_a_bit(path)
    assert "gpu-hcp rescore" in run("index", album[0].parent, "--out", folder, code=1).err
    Index.open(folder, verify=False).rescore(animals_model)
    assert matches(folder, "ours") == {"0.jpg", "1.jpg"}


def test_lost_answers_stop_every_command_that_would_ignore_them(folder, album, run):
    run("tag", folder, "dog", "--no", album[0])
    for path in folder.glob("answers-*"):
        flip_a_bit(path)
    for command in (["search", folder, "--with", "dog"], ["export", folder], ["index", album[0], "--out", folder]):
        assert "from a backup" in run(*command, code=1).err
    with pytest.raises(StorageError, match="answers-"):
        Index.open(folder)


def test_answers_reach_sidecars_and_a_yes_overrules_a_deletion(folder, album, run):
    run("tag", folder, "Oma Erna", "--yes", *album[:2])
    run("export", folder, "--xmp")
    assert "Oma Erna" in tags(sidecar_of(album[0])) & tags(sidecar_of(album[1]))
    edit(sidecar_of(album[0]), "dc:subject", remove="Oma Erna")
    run("tag", folder, "oma erna", "--no", album[1])
    run("export", folder, "--xmp", "--with", "oma erna")
    assert ["Oma Erna" in tags(sidecar_of(photo)) for photo in album[:2]] == [True, False]


def test_the_answers_of_format_2_are_listed_and_follow_a_rating(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-2", tmp_path / "released"))
    index = Index.open("words.idx", "cpu")
    assert {(each.image, each.concept, each.answer) for each in index.answers()} == {
        (f"{ROOT}/0.png", "our thing", "yes"),
        (None, "our thing", "yes"),
        (f"{ROOT}/2.png", "our thing", "no"),
        (f"{ROOT}/3.png", "boat", "no"),
    }
    exiftool("-overwrite_original", "-XMP:Rating=5", "photos/0.png", "photos/3.png")
    forbid_the_backbone(monkeypatch)
    assert index.update("photos", relocate=(ROOT, "photos")).metadata_only == 2
    now = confident("words.idx")
    assert (now["0.png"]["our thing"], "boat" in now["3.png"]) == (1, False)


def test_a_no_photo_takes_a_concept_from_its_look_alikes_alone(linear_path, scenes, tmp_path):
    photos = shutil.copytree(scenes / "images", tmp_path / "photos")
    wrong = min(photos.glob("coast*"))
    Image.fromarray(np.asarray(Image.open(wrong))[1:, 1:]).save(photos / "alike.jpg", quality=95)
    index = Index.create(tmp_path / "i", Model.load(linear_path, "cpu"))
    index.update(photos)
    before = confident(tmp_path / "i")
    index.teach("sea", no=wrong)
    after = confident(tmp_path / "i")
    kept = {name for name in after if "sea" in after[name]}
    assert {wrong.name, "alike.jpg"} <= {name for name in before if "sea" in before[name]} - kept
    assert len(kept) > 14  # Of 30, many of which are drawn just as the no photo is.
    assert all(after[name] == before[name] for name in kept)
