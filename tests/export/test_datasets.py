"""``export --format``: folders that Hugging Face's and Label Studio's own libraries load, and that ``train`` takes."""

import errno
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import pillow_heif
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import gpu_hcp
from clips import picture, write_clip
from gpu_hcp.export.datasets import image_files, imagefolder
from gpu_hcp.export.datasets.new_folder import WORK_FOLDER, new_folder
from gpu_hcp.labels import read_labels
from needs import module
from sample_pictures import LARGE, exif, psd, raw, saved
from stores import Web, tar_of
from tables import hugging_face, write_table

FORMATS = "imagefolder", "label-studio"
HOSTILE_CONCEPTS = '"/><script>x</script>', "a & b's", "$image", "2024-06-30", "7", "true", "../up", "犬"
HOSTILE_NAMES = "test/a.jpg", "train/a.jpg", "__x/val_1.jpg", '<b>"&d=%2e\\#?.jpg', "new\nline.jpg", "\udcff.jpg"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads an imagefolder with the ``datasets`` library, which must find one split."""
    datasets = hugging_face()
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    def load(folder):
        splits = datasets.load_dataset("imagefolder", data_dir=str(folder), cache_dir=str(tmp_path / "hf"))
        assert list(splits) == ["train"]
        return list(splits["train"])

    return load


@pytest.fixture(scope="module")
def hostile(backbone, scenes, tmp_path_factory):
    """An index whose concepts and file names could be taken for markup, numbers, splits or paths."""
    home = tmp_path_factory.mktemp("hostile")
    for name, photo in zip(HOSTILE_NAMES, sorted((scenes / "images").iterdir()), strict=False):
        (home / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, home / "photos" / name)
    (home / "words.txt").write_text("sea\nsky\n")
    model = gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=home / "words.txt", device="cpu")
    index = gpu_hcp.Index.create(home / "i", model)
    index.update([home / "photos" / name for name in HOSTILE_NAMES])
    for concept in HOSTILE_CONCEPTS:
        index.tag(concept, yes=[home / "photos/train/a.jpg"])
    for concept in ("sea", "sky"):
        index.tag(concept, no=[home / "photos/test/a.jpg"])
    return home / "i"


def tasks_in(folder):
    """The tasks, checked against their configuration by Label Studio's library, each with its file."""
    interface = module("label_studio_sdk.label_interface").LabelInterface((folder / "config.xml").read_text())
    interface.validate()
    tasks = json.loads((folder / "tasks.json").read_text("ascii"))
    for task in tasks:
        assert interface.validate_task({"data": task["data"]})
        assert [interface.validate_prediction(each, return_errors=True) for each in task["predictions"]] == [[]]
    return [(task, folder.parent / parse_qs(urlsplit(task["data"]["image"]).query)["d"][0]) for task in tasks]


def annotated(folder):
    """The labels that gpu-hcp reads once every prediction has been accepted in Label Studio."""
    done = [{"data": task["data"], "annotations": task["predictions"]} for task, _ in tasks_in(folder)]
    (folder / "done.json").write_text(json.dumps(done))
    return read_labels(folder / "done.json", strict=True).images


def concepts_of(photo):
    return [tag.concept for tag in photo.tags]


def files_below(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_imagefolder_has_every_photo_with_its_tags(hostile, run, load, tmp_path):
    counts = run("export", hostile, "--format", "imagefolder", "--out", tmp_path / "out").fields
    assert counts == {"exported": 6, "converted": 0, "failed": 0}
    photos, rows = list(gpu_hcp.Index.open(hostile).annotations(confident=True)), load(tmp_path / "out")
    assert any(not row["tags"] for row in rows)
    assert any(set(HOSTILE_CONCEPTS) <= set(row["tags"]) for row in rows)
    for photo, row in zip(photos, rows, strict=True):
        assert (row["tags"], row["scores"]) == (concepts_of(photo), [tag.score for tag in photo.tags])
        assert (row["source"], row["content_hash"]) == (photo.image.replace("\udcff", r"\xff"), photo.content_hash)
        assert np.array_equal(row["image"], Image.open(photo.image))
    labelled = read_labels(tmp_path / "out", strict=True).images
    assert [(list(each.concepts), each.path.read_bytes()) for each in labelled] == [
        (concepts_of(photo), Path(photo.image).read_bytes()) for photo in photos
    ]


def test_train_takes_an_imagefolder(linear_path, scenes, backbone, run, tmp_path):
    gpu_hcp.Index.create(tmp_path / "i", gpu_hcp.Model.load(linear_path, "cpu")).update(scenes / "images")
    run("export", tmp_path / "i", "--sample", 40, "--format", "imagefolder", "--out", tmp_path / "out")
    trained = run("train", tmp_path / "out", "--features", backbone, "--out", tmp_path / "m.h5").fields
    assert (trained["training_images"], trained["concepts"], trained["skipped"]) == (40, 9, 0)
    assert run("evaluate", scenes / "test.json", "--model", tmp_path / "m.h5").fields["map"] > 0.8


def test_label_studio_accepts_the_tasks_and_they_come_back(hostile, run, tmp_path):
    run("export", hostile, "--format", "label-studio", "--out", out := tmp_path / "a b&d=c")
    photos = list(gpu_hcp.Index.open(hostile).annotations(confident=True))
    assert [file.read_bytes() for _, file in tasks_in(out)] == [Path(photo.image).read_bytes() for photo in photos]
    assert [list(each.concepts) for each in annotated(out)] == list(map(concepts_of, photos))
    choices = [each.attrib for each in ElementTree.parse(out / "config.xml").iter("Choice")]
    assert {each.get("alias", each["value"]) for each in choices} == {"sea", "sky", *HOSTILE_CONCEPTS}
    assert not any(re.search(r"\$\w", each["value"]) for each in choices)


def test_boxes_fit_a_turned_photo_and_one_that_is_scaled_down(animals_model, run, load, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    (photos / "turned.jpg").write_bytes(saved(picture(0), "JPEG", exif=exif(6)))
    (photos / "wide.avif").write_bytes(saved(picture(1, (8192, 64)), "AVIF", speed=10))
    (index := gpu_hcp.Index.create(tmp_path / "i", animals_model)).update(photos)
    for name in FORMATS:
        run("export", tmp_path / "i", "--top", 2, "--boxes", "--format", name, "--out", tmp_path / name)
    rows, labelled = load(tmp_path / "imagefolder"), annotated(tmp_path / "label-studio")
    assert (
        [row["image"].size for row in rows] == [(row["width"], row["height"]) for row in rows] == [(64, 96), (4096, 32)]
    )
    for photo, row, labels, scale in zip(index.annotations(2, boxes=True), rows, labelled, (1, 0.5), strict=True):
        boxes = np.array(photo.boxes)
        assert row["objects"] == {"bbox": (scale * boxes).tolist(), "category": concepts_of(photo)}
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) / (photo.size * 2)
        assert np.allclose([box[1:] for box in labels.boxes], corners)
    assert [len(each.boxes) for each in read_labels(tmp_path / "imagefolder", strict=True).images] == [2, 2]


def test_what_a_tool_cannot_read_is_converted(model, run, load, tmp_path):
    pillow_heif.from_pillow(Image.fromarray(LARGE)).save(heic := io.BytesIO(), quality=95)
    turned = np.rot90(LARGE)
    copied = {"png-named.jpg": saved(LARGE, "PNG"), "trailer.jpg": saved(LARGE, "JPEG", quality=95) + b"more"}
    not_for_browsers = {"a.tif": saved(LARGE, "TIFF"), "a.webp": saved(turned, "WEBP", lossless=True, exif=exif(6))}
    converted = {
        "a.heic": heic.getvalue(),
        "a.dng": raw(turned, orientation=6),
        "a.psd": psd(LARGE),
        "unended.jpg": saved(LARGE, "JPEG", quality=95)[:-2],
    }
    (photos := tmp_path / "photos").mkdir()
    for name, content in (copied | not_for_browsers | converted).items():
        (photos / name).write_bytes(content)
    gpu_hcp.Index.create(tmp_path / "i", model).update(photos)
    counts = [run("export", tmp_path / "i", "--format", name, "--out", tmp_path / name).fields for name in FORMATS]
    assert counts == [{"exported": 8, "converted": count, "failed": 0} for count in (4, 6)]
    files = {Path(task["data"]["source"]).name: file for task, file in tasks_in(tmp_path / "label-studio")}
    assert {name: files[name].read_bytes() for name in copied} == copied
    assert {name for name, file in files.items() if file.suffix != ".jpg"} == {"png-named.jpg"}
    shown = [ImageOps.exif_transpose(Image.open(file)) for file in files.values()]
    for image in [*shown, *(row["image"] for row in load(tmp_path / "imagefolder"))]:
        assert np.abs(np.asarray(image, float) - LARGE).mean() < 8


def test_photos_in_containers_and_on_a_server_become_files(model, run, tmp_path, monkeypatch, request):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    request.addfinalizer((web := Web()).stop)
    jpegs = [saved(picture(seed), "JPEG", quality=95) for seed in range(5)]
    web.files["/a.jpg"] = jpegs[4]
    (tmp_path / "a.tar").write_bytes(tar_of({"x/a.jpg": jpegs[0], "y/a.jpg": jpegs[1]}))
    write_table(tmp_path / "b.parquet", image=jpegs[2:4], key=["../../escape", "/absolute"])
    write_clip(tmp_path / "c.mp4", [picture(5), picture(6)], 2)
    inputs = [tmp_path / "a.tar", tmp_path / "b.parquet", f"{web.url}/a.jpg", tmp_path / "c.mp4"]
    gpu_hcp.Index.create(tmp_path / "i", model).update(inputs, videos=True)
    run("export", tmp_path / "i", "--format", "imagefolder", "--out", out := tmp_path / "out")
    rows = pq.read_table(out / "metadata.parquet").to_pylist()
    ends = "x/a.jpg", "y/a.jpg", "escape", "absolute", f"{web.url}/a.jpg", "t=0.00", "t=2.00"
    assert len(rows) == len(ends)
    for seed, end in enumerate(ends):
        (name,) = (row["file_name"] for row in rows if row["source"].endswith(end))
        assert np.abs(np.asarray(Image.open(out / name), float) - picture(seed)).mean() < 8


def test_missing_and_changed_photos_are_named_and_left_out(index, photos, run, load, tmp_path):
    (photos / "0.jpg").unlink()
    shutil.copy(photos / "5.jpg", photos / "1.jpg")
    index.update({str(photos / "2.jpg") + "-key": (photos / "2.jpg").read_bytes()})
    done = run("export", tmp_path / "photos.idx", "--format", "imagefolder", "--out", tmp_path / "out", code=3)
    assert done.fields == {"exported": 4, "converted": 0, "failed": 3}
    assert all(
        text in done.err for text in ("0.jpg: no such file", "1.jpg: it has changed", "key: the row has no file")
    )
    assert [Path(row["source"]).name for row in load(tmp_path / "out")] == ["2.jpg", "3.jpg", "4.jpg", "5.jpg"]
    shutil.rmtree(photos)
    refused = run("export", tmp_path / "photos.idx", "--format", "label-studio", "--out", tmp_path / "none", code=1)
    assert ("none of the photos" in refused.err, (tmp_path / "none").exists()) == (True, False)


def test_since_gives_the_added_and_updated_photos(index, photos, run, tmp_path):
    before = index.generation
    (photos / "0.jpg").rename(photos / "9.jpg")
    index.update(photos, prune=True)
    command = "export", tmp_path / "photos.idx", "--format", "label-studio", "--since"
    run(*command, before, "--out", tmp_path / "out")
    assert [task["data"]["source"] for task, _ in tasks_in(tmp_path / "out")] == [str(photos / "9.jpg")]
    assert "there is no photo to export" in run(*command, index.generation, "--out", tmp_path / "none", code=1).err


def test_editing_the_copies_leaves_the_originals_alone(index, photos, run, tmp_path, monkeypatch):
    monkeypatch.setattr(image_files, "FILES_PER_FOLDER", 4)
    originals = files_below(photos)
    run("export", tmp_path / "photos.idx", "--format", "imagefolder", "--out", tmp_path / "out")
    copies = sorted((tmp_path / "out").rglob("*.jpg"))
    assert [copy.parent.name for copy in copies] == ["000"] * 4 + ["001"] * 2
    for copy in copies:
        copy.write_bytes(b"edited")
    assert files_below(photos) == originals
    done = run("export", tmp_path / "photos.idx", "--format", "imagefolder", "--out", photos / "inside")
    assert "indexing that folder will add the copies" in done.err


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("--format imagefolder --out photos", 2, "is not empty"),
        ("--format imagefolder --out photos/0.jpg", 2, "is not a folder"),
        ("--format imagefolder --out no/where", 1, "there is no folder no"),
        ("--format imagefolder --out memory://folder", 2, "local folder"),
        ("--format imagefolder", 2, "needs --out DIR"),
        ("--format label-studio --xmp", 2, "needs --out DIR"),
        ("--format label-studio --embeddings --out new", 2, "--embeddings"),
        ("--format label-studio --with unicorn --out new", 1, "unicorn"),
        ("--out new", 2, "For a folder, give --format"),
    ],
)
def test_bad_options_change_nothing(words, code, message, index, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = files_below(tmp_path), sorted(tmp_path.iterdir())
    assert message in run("export", "photos.idx", *words.split(), code=code).err
    assert (files_below(tmp_path), sorted(tmp_path.iterdir())) == before


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt(), 130), (OSError(errno.ENOSPC, "No space"), 1)])
def test_an_export_that_stops_leaves_nothing(error, code, index, run, tmp_path, monkeypatch):
    def stop(*_):
        raise error

    monkeypatch.setattr(imagefolder, "_row", stop)
    (tmp_path / "empty").mkdir()
    for name in ("new", "empty"):
        run("export", tmp_path / "photos.idx", "--format", "imagefolder", "--out", tmp_path / name, code=code)
    assert (os.path.exists(tmp_path / "new"), os.listdir(tmp_path / "empty")) == (False, [])


def test_a_killed_export_is_cleared_and_a_running_one_is_not(index, run, tmp_path):
    command = "export", tmp_path / "photos.idx", "--format", "imagefolder", "--out"
    with new_folder(str(tmp_path / "busy")) as content:
        (content / "images").mkdir()
        (content / "images/half.jpg").write_bytes(b"half")
        assert "another export is writing" in run(*command, tmp_path / "busy", code=1).err
        shutil.copytree(tmp_path / "busy", killed := tmp_path / "killed")
    assert list(files_below(tmp_path / "busy").values()) == [b"half"]
    assert os.listdir(killed) == [WORK_FOLDER]
    run(*command, killed)
    assert (sorted(os.listdir(killed)), len(files_below(killed))) == (["images", "metadata.parquet"], 7)


def test_it_does_not_import_torch(hostile, tmp_path):
    script = "import sys, gpu_hcp.cli; sys.exit(gpu_hcp.cli.main() or 'torch' in sys.modules)"
    words = "export", hostile, "--sample", "3", "--format", "imagefolder", "--out", tmp_path / "out"
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, check=True)
    assert json.loads(done.stdout)["exported"] == 3
