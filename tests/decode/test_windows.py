"""A very long picture is tagged by its windows, and is one photo to everything else."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpu_hcp import Index, Model, train
from gpu_hcp.decode import pixels
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.model.long_pictures import pooled_patches
from gpu_hcp.model.pipeline import Pipeline
from gpu_hcp.readers import Finder, Source
from gpu_hcp.search.query_photos import _crop
from sample_pictures import STORED, exif, raw, saved

OPTIONS = DecodeOptions(32, long_as_windows=True)
COARSE = np.random.default_rng(0).integers(30, 226, size=(24, 3, 3), dtype=np.uint8)
TALL = np.asarray(Image.fromarray(COARSE).resize((64, 768), Image.Resampling.BICUBIC))
WINDOWS = TALL.reshape(8, 32, 3, 32, 2, 3).mean((2, 4))
WRITERS = {
    "JPEG": lambda stored, turn: saved(stored, "JPEG", exif=exif(turn), quality=98, subsampling=0),
    "TIFF": lambda stored, turn: saved(stored, "TIFF", tiffinfo={0x0112: turn}),
    "DNG": lambda stored, turn: raw(stored, stored, turn),
}


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("kind", WRITERS)
def test_the_windows_are_cut_from_the_upright_picture(kind, orientation):
    found = decode(WRITERS[kind](STORED[orientation](TALL).copy(), orientation), OPTIONS)
    assert (found.size, found.orientation) == ((64, 768), orientation)
    assert np.abs(found.windows - WINDOWS).mean() < 3
    assert np.abs(found.pixels - square(TALL, DecodeOptions(32)).pixels.astype(int)).mean() < 3


def test_wide_deep_and_huge_pictures(monkeypatch):
    assert np.abs(square(TALL.swapaxes(0, 1), OPTIONS).windows - WINDOWS.swapaxes(1, 2)).mean() < 2
    tifffile.imwrite(deep := io.BytesIO(), TALL.astype("u2") * 257)
    assert np.abs(decode(deep.getvalue(), OPTIONS).windows - WINDOWS).mean() < 2
    monkeypatch.setattr(pixels, "LARGE_PIXELS", 1000)
    assert np.abs(decode(saved(TALL, "PNG"), OPTIONS).windows - WINDOWS).mean() < 2


@pytest.mark.parametrize(("shape", "count"), [((32, 95), 0), ((32, 96), 2), ((31, 5000), 0), ((200_000, 33), 16)])
def test_the_number_of_windows_is_bounded(shape, count):
    found = square(np.full(shape, 77, np.uint8), OPTIONS._replace(side=33))
    assert (found.pixels == 77).all()
    assert found.windows is None if count == 0 else np.array_equal(found.windows, np.full((count, 33, 33, 3), 77))


def test_a_long_jpeg_is_kept_from_the_gpu():
    assert plain_header(saved(TALL[:191], "JPEG"))
    assert not plain_header(saved(TALL[:192], "JPEG"))


@pytest.mark.parametrize("is_tall", [False, True])
def test_pooled_patches_lie_where_they_were_in_the_picture(is_tall):
    whole = np.random.default_rng(0).normal(size=(12, 4, 5)).astype(np.float32)
    windows, expected = np.stack(np.split(whole, 3)), np.stack([part.sum(0) for part in np.split(whole, 4)])
    if not is_tall:
        windows, expected = windows.swapaxes(1, 2), expected.swapaxes(0, 1)
    expected = expected / np.linalg.norm(expected, axis=2, keepdims=True)
    np.testing.assert_allclose(
        pooled_patches(windows.reshape(3, 16, 5), is_tall), expected.reshape(1, 16, 5), atol=1e-6
    )


def test_each_concept_gets_its_best_score_in_any_window(animals_model, photos, tmp_path):
    Image.fromarray(TALL).save(tall := photos / "3a.png")
    windows = square(TALL, animals_model.record.decode_options).windows
    expected = animals_model.scores(windows)[1].max(0)
    others = animals_model.scores([photos / "0.jpg", photos / "1.jpg"])[1]
    scores = animals_model.scores([photos / "0.jpg", TALL, tall, photos / "1.jpg"])[1]
    np.testing.assert_allclose(scores, [others[0], expected, expected, others[1]], atol=5e-3)
    index = Index.create(tmp_path / "i", animals_model)
    index.update(photos)
    (row,) = (photo for photo in index.annotations(1, boxes=True) if photo.path == tall.name)
    assert (row.size, row.tags[0].score) == ((64, 768), pytest.approx(expected.max(), abs=5e-3))


def test_a_rescore_reads_the_long_pictures_that_are_as_they_were(
    animals_model, backbone, photos, tmp_path, segments_of, caplog
):
    segments_of(4)
    for number, name in enumerate(("0a", "1a", "1b", "2 gone", "2 replaced", "3 pruned", "4a")):
        Image.fromarray(np.roll(TALL, 90 * number, 0)[: 768 - 60 * number]).save(photos / f"{name}.png")
    words = train(method="zero-shot", features=backbone, vocabulary=["sea", "dog", "zorb"], device="cpu")
    index, fresh = Index.create(tmp_path / "i", animals_model), Index.create(tmp_path / "fresh", words)
    index.update(photos)
    (photos / "3 pruned.png").unlink()
    for each in (index, fresh):
        each.update(photos, prune=True)
        each.update({"in memory": TALL})
    (photos / "2 gone.png").unlink()
    Image.fromarray(255 - TALL).save(photos / "2 replaced.png")
    without_files = Index.open(shutil.copytree(tmp_path / "i", tmp_path / "copy"))

    index.rescore(words)
    photos.rename(tmp_path / "elsewhere")
    without_files.rescore(words)
    assert [record.getMessage().rpartition(" ")[2] for record in caplog.records] == ["3", "7"]
    found, afresh, from_rows = (
        {Path(photo.image).stem: dict(photo.tags) for photo in each.annotations()}
        for each in (index, fresh, without_files)
    )
    for name, tags in found.items():
        assert tags == pytest.approx((afresh if name in ("0a", "1a", "1b", "4a") else from_rows)[name], abs=1e-4)
    assert all(afresh[name] != pytest.approx(from_rows[name], abs=1e-3) for name in ("0a", "1a", "1b", "4a"))


def test_a_gpu_gives_a_long_picture_the_same_tags(animals_model, gpu, photos):
    inputs = [photos / "0.jpg", TALL, b"", photos / "1.jpg"]
    on_gpu = Model.from_bytes(animals_model.to_bytes(), "animals", gpu)
    for found, expected in zip(on_gpu.annotate(inputs, 1, boxes=True), animals_model.annotate(inputs, 1), strict=True):
        assert [tag.score for tag in found.tags] == pytest.approx([tag.score for tag in expected.tags], abs=0.05)


def test_a_gpu_scores_the_long_pictures_of_a_batch_together(animals_model, gpu, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_HCP_DTYPE", "float32")
    for name, picture in (("0a", TALL), ("2a", TALL[:300].swapaxes(0, 1)), ("2b", TALL[200:])):
        Image.fromarray(picture).save(photos / f"{name}.png")
    launches, compute = [], Pipeline._compute_long
    monkeypatch.setattr(
        Pipeline,
        "_compute_long",
        lambda *given, **named: launches.append(len(named["pictures"])) or compute(*given, **named),
    )
    found, expected = (
        next(Model(animals_model.record, on).score_batches(Finder(photos), regions=4)) for on in (gpu, "cpu")
    )
    assert launches == [3, 1, 1, 1]
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-3)
    np.testing.assert_allclose(found.embedding, expected.embedding, atol=2e-3)
    codec = Model(animals_model.record, "cpu").pipeline._codec
    patches = [each.shares @ each.vectors for each in map(codec.decode, (found.code, expected.code))]
    assert np.abs(patches[0] - patches[1]).mean((1, 2)).max() < 0.02


def test_a_searched_box_is_long_only_if_its_own_shape_is():
    for box in ((0, 100, 64, 50), (0, 0, 64, 400)):
        part = _crop(Source("tall", picture=TALL), box, True).picture
        assert (square(part, OPTIONS).windows is None) == (box[3] == 50)
