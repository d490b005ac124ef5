"""A very long picture reaches a backbone as four windows, and boxes map to and from them."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from copies import groups, indexed
from gpu_hcp.decode import pixels
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.decode.windows import Windows
from gpu_hcp.labels import Box, LabelledImage
from gpu_hcp.readers import Photo, Source
from gpu_hcp.search.query_photos import _crop
from gpu_hcp.tagging.boxes import box_around, boxes_of
from gpu_hcp.training.dataset import PhotoReader
from sample_pictures import STORED, exif, raw, saved

OPTIONS = DecodeOptions(32, long_as_windows=True)
COARSE = np.random.default_rng(0).integers(30, 226, size=(24, 3, 3), dtype=np.uint8)
TALL = np.asarray(Image.fromarray(COARSE).resize((64, 768), Image.Resampling.BICUBIC))
_PARTS = [TALL[top : top + 64].reshape(16, 4, 16, 4, 3).mean((1, 3)) for top in (64, 256, 448, 640)]
GRID = np.hstack([np.vstack(_PARTS[:2]), np.vstack(_PARTS[2:])])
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
    assert np.abs(found.pixels - GRID).mean() < 3


def test_wide_deep_and_huge_pictures(monkeypatch):
    assert np.abs(square(TALL.swapaxes(0, 1), OPTIONS).pixels - GRID.swapaxes(0, 1)).mean() < 2
    tifffile.imwrite(deep := io.BytesIO(), TALL.astype("u2") * 257)
    assert np.abs(decode(deep.getvalue(), OPTIONS).pixels - GRID).mean() < 2
    monkeypatch.setattr(pixels, "LARGE_PIXELS", 1000)
    assert np.abs(decode(saved(TALL, "PNG"), OPTIONS).pixels - GRID).mean() < 2


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (1, 200_000), (70_000, 2)])
def test_extreme_shapes_fill_an_odd_square(shape):
    assert (square(np.full(shape, 77, np.uint8), OPTIONS._replace(side=33)).pixels == 77).all()


def test_other_pictures_and_other_uses_get_the_whole():
    np.testing.assert_array_equal(square(TALL[:191], OPTIONS).pixels, square(TALL[:191], DecodeOptions(32)).pixels)
    whole = Image.fromarray(TALL).resize((32, 32), Image.Resampling.BILINEAR, reducing_gap=3)
    np.testing.assert_array_equal(square(TALL, DecodeOptions(32)).pixels, whole)


def test_a_long_jpeg_is_kept_from_the_gpu():
    assert plain_header(saved(TALL[:191], "JPEG"))
    assert not plain_header(saved(TALL[:192], "JPEG"))


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(("length", "top", "bottom"), [(1200, 720, 780), (1200, 100, 200), (400, 320, 400)])
def test_a_box_maps_both_ways(length, top, bottom, is_wide):
    picture, corners = np.zeros((length, 100), np.uint8), (20, top, 80, bottom)
    picture[top:bottom, 20:80] = 255
    if is_wide:
        picture, corners = picture.T, (top, 20, bottom, 80)
    size, (x0, y0, x1, y1) = picture.shape[::-1], corners
    seen = square(picture, OPTIONS._replace(side=200)).pixels[..., 0]
    in_square = Windows.of(size).in_square(tuple(np.divide(corners, size * 2)))
    assert np.multiply(in_square, 200) == pytest.approx(Image.fromarray(seen > 127).getbbox())
    patches = seen[5::10, 5::10].ravel() > 127
    assert box_around(patches, size) == (x0, y0, x1 - x0, y1 - y0)
    assert boxes_of(patches[None] * 4.0, size) == [(x0, y0, x1 - x0, y1 - y0)]


def test_boxes_between_windows_across_them_and_around_all():
    assert Windows.of((100, 1200)).in_square((0, 0.2, 1, 0.3)) is None
    heat = np.zeros((4, 4))
    heat[2:, :2] = heat[:2, 2:] = 9
    assert boxes_of(heat.reshape(1, -1), (100, 400)) == [(0, 100, 100, 200)]
    assert boxes_of(np.zeros((1, 1)), (100, 1200)) == [(0, 0, 100, 1200)]
    assert box_around(np.ones(49, bool), (100, 1200)) == (0, 0, 100, 1200)


def test_a_searched_box_is_long_only_if_its_own_shape_is():
    for box in ((0, 100, 64, 50), (0, 0, 64, 400)):
        part = _crop(Source("tall", picture=TALL), box, True).picture
        assert part.shape[1::-1] == box[2:]
        assert np.abs(part - TALL[box[1] : box[1] + box[3]].astype(int)).mean() < 2


def test_a_cropped_copy_of_a_long_picture_is_found(animals_model, tmp_path):
    whole = Image.fromarray(TALL).resize((128, 1536))
    index = indexed(animals_model, tmp_path, {"whole.png": whole, "cropped.png": whole.crop((0, 100, 128, 1536))})
    assert animals_model.record.decode_options.long_as_windows
    assert groups(index.duplicates()) == [["cropped.png", "whole.png"]]


def test_training_marks_a_box_in_its_window(animals_model, tmp_path):
    boxes = Box("cat", 0, 700, 100, 800), Box("dog", 0, 250, 100, 350)
    image = LabelledImage(tmp_path / "tall.png", ("cat", "dog"), boxes)
    photo, backbone = Photo(Source("tall"), size=(100, 1200)), animals_model.pipeline.extractor
    regions, concepts = PhotoReader(None, "cpu").marked([(image, photo)], {"dog": 0, "cat": 1}, backbone)
    assert concepts.tolist() == [1]
    assert regions.boxes[0].tolist() == pytest.approx(np.multiply([0.5, 0, 1, 0.5], backbone.side), abs=1)
