"""Training, the model's file, and what a model does for a program."""

import gc
import shutil
import unicodedata

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import gpu_hcp
from gpu_hcp import DeviceError, InputError, Model, StorageError, UsageError
from gpu_hcp.model import record


def test_annotations_keep_their_order_past_failures(model, photos):
    (photos / "2.jpg").write_bytes((photos / "2.jpg").read_bytes()[:900])
    picture = Image.open(photos / "0.jpg")
    annotations = list(model.annotate([photos, picture, np.asarray(picture)], top=3, batch_size=2))
    assert [a.image for a in annotations] == [*(f"{photos}/{n}.jpg" for n in range(6)), "<image 2>", "<image 3>"]
    assert (annotations[2].tags, annotations[2].error) == ([], "the file is truncated")
    for annotation in annotations[3:6]:
        scores = dict(zip(model.concepts, model.scores(annotation.image)[1][0], strict=True))
        assert dict(annotation.tags) == pytest.approx(
            {c: scores[c] for c in sorted(scores, key=scores.get)[-3:]}, abs=1e-4
        )
    assert dict(annotations[6].tags) == pytest.approx(dict(annotations[0].tags), abs=1e-4)
    with pytest.raises(InputError, match=r"cannot score .*2\.jpg"):
        model.scores(photos)


def test_confident_tags_are_those_that_reach_their_thresholds(model, photos):
    _, scores = model.scores(photos)
    for row, annotation in zip(scores, model.annotate(photos, confident=True), strict=True):
        assert set(dict(annotation.tags)) == set(np.array(model.concepts)[row >= model.thresholds]) != set()


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (10_000, 20)])
def test_odd_flat_pictures_have_finite_scores(model, linear_path, size):
    for each in (model, Model.load(linear_path)):
        assert (each.scores(Image.new("RGB", size, "red"))[1] > 0).all()


def test_training_is_repeatable(scenes, model):
    again = gpu_hcp.train(scenes / "train.json", features="gist,phog", refine="walk", device="cpu", batch_size=32)
    assert again.fingerprint == model.fingerprint


def test_the_report_names_concepts_with_few_examples(scenes, backbone, tmp_path):
    (tmp_path / "words.txt").write_text("Sea\nsky\nunicorn\n")
    model = gpu_hcp.train(scenes / "train.csv", features=backbone, vocabulary=tmp_path / "words.txt")
    assert (model.concepts, model.info()["few_examples"]) == (["sea", "sky", "unicorn"], ["unicorn"])
    sea, _, unicorn = model.concept_report()
    assert (sea["examples"], unicorn["examples"], unicorn["recall"]) == (20, 0, None)
    assert min(sea["precision"], sea["recall"]) > 0.8


@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_handful_of_photos_is_enough(scenes, backbone, tmp_path, count):
    (tmp_path / "few.csv").write_text("".join((scenes / "train.csv").read_text().splitlines(True)[: count + 1]))
    for features in (backbone, "gist"):
        model = gpu_hcp.train(tmp_path / "few.csv", images=scenes / "images", features=features)
        assert model.info()["calibrated"] == (count == 10)
        assert len(next(model.annotate(scenes / "images", top=2)).tags) == 2


def test_an_unreadable_training_photo_is_skipped_unless_strict(scenes, tmp_path):
    copy = shutil.copytree(scenes, tmp_path / "copy")
    (copy / "images/coast_000.jpg").write_text("no photo")
    model = gpu_hcp.train(copy / "train.json", features="gist")
    assert ([item.endswith("coast_000.jpg") for item, _ in model.skipped], model.info()["training_images"]) == (
        [True],
        59,
    )
    with pytest.raises(InputError, match=r"coast_000\.jpg.*--strict"):
        gpu_hcp.train(copy / "train.json", features="gist", strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "svm"},
        {"features": "gist,hog"},
        {"refine": "run"},
        {"seed": -1},
        {"device": "gpu"},
        {"method": "zero-shot", "features": "classic"},
        {"method": "zero-shot", "refine": "learned"},
        {"labels": None},
        {"labels": None, "method": "zero-shot", "refine": "walk"},
    ],
)
def test_wrong_options(scenes, options):
    with pytest.raises(UsageError):
        gpu_hcp.train(**{"labels": scenes / "train.csv"} | options)


def test_refine_walks_anyones_scores(model):
    scores = np.full((1, len(model.concepts)), 0.01)
    scores[0, model.concepts.index("sea")] = 0.9
    refined = dict(zip(model.concepts, model.refine(scores)[0], strict=True))
    assert refined["boat"] > 2 * refined["car"]
    named = model.refine([[0.01, 0.9, 0.01]], concepts=["Car", "sea", "boat"])[0]
    assert named[2] > named[0]
    for bad, concepts, cause in [
        (scores - 1, None, "not logits"),
        (scores * np.nan, None, "between 0 and 1"),
        (scores[:, :2], None, "2 columns"),
        ([[1]], ["saa"], "Did you mean 'sea'"),
        ([[1, 1]], ["sea", unicodedata.normalize("NFD", "SEA")], "twice"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.refine(bad, concepts=concepts)


def test_the_file_is_plain_hdf5(model_path):
    with h5py.File(model_path) as stored:
        assert stored.attrs["format_version"] == "3"
        assert stored["scorer/weights"].dtype == np.float32


def test_damage_anywhere_in_the_file_is_noticed(model_path, tmp_path, monkeypatch):
    content, path = model_path.read_bytes(), tmp_path / "m.h5"
    flipped = (
        content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in (0, 60, 300, 600, len(content) - 1)
    )
    for damaged in (b"", content[:100], content[:-1], content + b"\0", *flipped):
        path.write_bytes(damaged)
        with pytest.raises(StorageError, match=r"m\.h5.*damaged"):
            Model.load(path)
    path.write_bytes(content.replace(b'"format_version": 3', b'"format_version": 4', 1))
    with pytest.raises(StorageError, match="Upgrade"):
        Model.load(path)


def test_a_failed_save_keeps_the_old_file(model, tmp_path, monkeypatch):
    (tmp_path / "m.h5").write_bytes(record.MAGIC)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        model.save(tmp_path / "m.h5")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [record.MAGIC]


def test_a_batch_is_halved_until_it_fits(model, model_path, photos, monkeypatch):
    expected, sizes, most = Model.load(model_path, "cpu").scores(photos)[1], [], 2
    extract = model.pipeline.extractor.extract

    def cramped(pictures):
        sizes.append(len(pictures))
        if len(pictures) > most:
            raise torch.OutOfMemoryError
        return extract(pictures)

    monkeypatch.setattr(model.pipeline.extractor, "extract", cramped)
    np.testing.assert_allclose(model.scores(photos)[1], expected, atol=1e-4)
    assert sizes == [6, 3, *[1] * 6]
    most = 0
    with pytest.raises(DeviceError, match="too little free memory for one photo"):
        model.scores(photos)


def test_a_gpu_that_is_not_there_is_an_error(model_path):
    with pytest.raises(DeviceError, match="--device cpu"):
        Model.load(model_path, device="cuda:99")


def test_no_batch_waits_for_the_garbage_collector(model, animals_model, photos, tmp_path):
    """The command line collects rarely, so arrays in reference cycles would pile up to gigabytes."""
    for number, each in enumerate((model, animals_model)):
        each.scores(photos)
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            gpu_hcp.Index.create(tmp_path / f"{number}.idx", each).update(photos, batch_size=5)
            gc.collect()
            held = [*gc.garbage, *gc.get_referents(*gc.garbage)]
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
        arrays = [array for array in held if isinstance(array, np.ndarray | torch.Tensor)]
        assert [array.shape for array in arrays if array.ndim > 1 and len(array) == 5] == []
