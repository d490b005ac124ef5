"""Bytes, file objects, arrays, tensors and batches, in ``annotate`` and in an index."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gpu_hcp
from gpu_hcp import Index, InputError, UsageError
from scenes import dated


@pytest.fixture
def jpegs(photos):
    return [path.read_bytes() for path in sorted(photos.iterdir())]


def pixels_of(jpeg):
    return np.array(Image.open(io.BytesIO(jpeg)).resize((64, 48)))


class Pipe:
    def __init__(self, content):
        self.read = io.BytesIO(content).read


def test_every_form_of_a_file_gets_its_scores(model, photos, jpegs):
    written = io.BytesIO()
    written.write(jpegs[0])
    with open(photos / "0.jpg", "rb") as file:
        forms = [jpegs[0], bytearray(jpegs[0]), memoryview(jpegs[0]), written, file, Pipe(jpegs[0]), photos / "0.jpg"]
        names, scores = model.scores(forms, progress=True)
    assert names[:2] == ["<image 1>", "<image 2>"]
    np.testing.assert_allclose(scores, scores[[-1] * len(forms)], atol=1e-5)
    assert model.scores(jpegs[0])[0] == model.scores(io.BytesIO(jpegs[0]))[0] == ["<image 1>"]


def test_every_layout_of_pixels_gets_the_same_scores(model, jpegs):
    batch = np.stack(list(map(pixels_of, jpegs[:3])))
    expected, tensor = model.scores(list(map(Image.fromarray, batch)))[1], torch.from_numpy(batch)
    ragged = np.fromiter(batch, object)
    for form in (
        batch,
        tensor,
        tensor.permute(0, 3, 1, 2),
        list(tensor.permute(0, 3, 1, 2)),
        [batch[:2], tensor[2]],
        ragged,
    ):
        names, scores = model.scores(form)
        assert names == ["<image 1>", "<image 2>", "<image 3>"]
        np.testing.assert_allclose(scores, expected, atol=1e-5)
    grey = batch[0, ..., 0]
    scores = model.scores([grey, grey[..., None], torch.from_numpy(grey)[None]])[1]
    np.testing.assert_allclose(scores, scores[[0, 0, 0]], atol=1e-5)


def test_a_bad_image_fails_alone(model, jpegs):
    (closed := io.BytesIO()).close()
    bad = {"not a JPEG": b"text", "empty": b"", "must be uint8": torch.rand(3, 8, 8).bfloat16(), "closed": closed}
    *failed, good = model.annotate([*bad.values(), jpegs[0]])
    assert [reason in annotation.error for reason, annotation in zip(bad, failed, strict=True)] == [True] * 4
    assert (good.image, len(good.tags)) == ("<image 5>", 5)
    assert [bool(each.error) for each in model.annotate(np.array([jpegs[0], None], object))] == [False, True]


def test_rows_without_files_are_replaced_by_key_and_never_pruned(index, photos, jpegs, tmp_path):
    dated(photos / "1.jpg", tmp_path / "dated.jpg", "2021:02:03 04:05:06")
    images = {"a": jpegs[0] + b" ", "b": Image.open(tmp_path / "dated.jpg"), "c": pixels_of(jpegs[2])}
    assert (index.update(images, dry_run=True).indexed, len(index)) == (3, 6)
    assert (index.update(images).indexed, index.update(images).unchanged) == (3, 3)
    update = index.update({"a": b"broken", "c": pixels_of(jpegs[3])})
    assert (update.found, update.indexed, [failure.image for failure in update.failures]) == (2, 1, ["a"])
    assert index.update(photos, prune=True, max_prune=1).removed == 0
    rows = {photo.image: photo for photo in index.annotations() if photo.root is None}
    assert (sorted(rows), rows["b"].taken, rows["c"].width) == (["a", "b", "c"], "2021-02-03T04:05:06", 64)
    assert rows["c"].tags[0].concept == next(index.model.annotate(pixels_of(jpegs[3]))).tags[0].concept
    assert index.search(like="c", top=1)[0].image == "c"
    index.tag("mine", yes=["a", pixels_of(jpegs[3])])
    assert [hit.image for hit in index.search(with_concepts="mine")] == ["a", "c"]
    assert not any(duplicate.root is None for duplicate in index.duplicates())


def test_a_key_is_never_taken_for_a_file(index, photos, jpegs, monkeypatch):
    monkeypatch.chdir(photos)
    elsewhere = str(photos / "elsewhere.gif")
    index.update({"0.jpg": pixels_of(jpegs[1]), "@home": pixels_of(jpegs[2]), elsewhere: pixels_of(jpegs[3])})
    index.tag("mine", yes=["0.jpg", "@home"])
    assert [hit.image for hit in index.search(with_concepts="mine")] == ["0.jpg", "@home"]
    assert index.search(like="0.jpg", top=1)[0].image == "0.jpg"
    assert index.update(photos, exclude="*.gif", prune_excluded=True).removed == 0
    (warning,) = index.update({"@home": np.zeros((8, 8), np.uint8)}).warnings
    assert "@home is now another picture" in warning
    with pytest.raises(InputError, match="is the path of a file"):
        index.update({str(photos / "0.jpg"): jpegs[1]})


def test_rows_without_files_are_taught_and_rescored_from_their_embeddings(animals_model, backbone, jpegs, tmp_path):
    index = Index.create(tmp_path / "i", animals_model)
    index.update({f"key-{number}": jpeg for number, jpeg in enumerate(jpegs)})
    assert index.teach("harbour", yes="key-0", no=jpegs[1]).no == 1
    index.rescore(gpu_hcp.train(method="zero-shot", features=backbone, vocabulary=["heron", "egret"], device="cpu"))
    assert sorted(index.model.concepts) == ["egret", "harbour", "heron"]
    with pytest.raises(UsageError, match="6 rows came from images in memory"):
        index.rescore(index.model, regions=4)


def test_what_cannot_be_indexed_is_refused_before_any_row_is_added(index, photos, jpegs):
    for images, message in (
        ([jpegs[0]], "needs a key"),
        ({"a": jpegs[0], 7: jpegs[1]}, "7 cannot name"),
        ({"a": photos / "0.jpg"}, "is a path"),
    ):
        with pytest.raises(InputError, match=message):
            index.update(images)
    with pytest.raises(UsageError, match="not pruned"):
        index.update({"a": jpegs[0]}, prune=True)
    assert len(index) == 6


def test_the_manuals_example(model, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("words.h5")
    page, names = (Path(__file__).parents[2] / "docs/in-memory.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert names["hit"].image == "upload-1"
