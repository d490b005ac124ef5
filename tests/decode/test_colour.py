import io
import shutil
import struct
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from gpu_hcp import Model, train
from gpu_hcp.backbones.spec import PRESETS, ModelSpec
from gpu_hcp.decode import pixels
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.jpeg import plain_header
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.labels import Vocabulary
from gpu_hcp.readers import Finder, read_batches
from gpu_hcp.training.from_words import WordChanges, with_words
from sample_pictures import (
    ADOBE,
    CLEAR_LEFT,
    GREY,
    ON_WHITE,
    P3,
    PROPHOTO,
    RGB,
    SRGB,
    coded,
    error,
    grey_profile,
    ink_profile,
    levels,
    light,
    rgb_profile,
    saved,
)
from write_released import RELEASED

SPACES = {"ProPhoto": (PROPHOTO, 1.8), "P3": (P3, 2.2), "Adobe": (ADOBE, 2.2), "linear": (SRGB, 1.0)}
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LINEAR, LINEAR_PROFILE = levels(light(RGB)), rgb_profile(SRGB, 1.0)


def heic(picture, **options):
    pillow_heif.from_pillow(Image.fromarray(picture)).save(stream := io.BytesIO(), quality=95, **options)
    return stream.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIC"])
@pytest.mark.parametrize("space", SPACES)
def test_a_profile_is_applied(kind, space):
    stored, profile = levels(coded(*SPACES[space])), rgb_profile(*SPACES[space])
    options = {"icc_profile": profile} | ({} if kind in ("TIFF", "HEIC") else {"quality": 98})
    data = heic(stored, **options) if kind == "HEIC" else saved(stored, kind, **options)
    assert error(data, RGB) < 2.5 < error(data, RGB, apply_icc=False)
    assert error(data, stored, apply_icc=False) < 2


@pytest.mark.parametrize(("kind", "dtype"), [("JPEG", np.uint8), ("PNG", np.uint16), ("TIFF", np.uint16)])
def test_a_grey_profile_is_applied(kind, dtype):
    assert error(saved(levels(light(GREY), dtype), kind, icc_profile=grey_profile(1.0)), GREY) < 1.5


def test_transparency_stays_white():
    assert error(saved(np.dstack([LINEAR, CLEAR_LEFT]), "PNG", icc_profile=LINEAR_PROFILE), ON_WHITE) < 2
    data = saved(np.dstack([levels(light(GREY)), CLEAR_LEFT]), "PNG", icc_profile=grey_profile(1.0))
    assert error(data, np.where(CLEAR_LEFT, GREY, 255)) < 2


@pytest.mark.parametrize(("kind", "large"), [("JPEG", 10**6), ("TIFF", 10**6), ("TIFF", 1000)])
def test_inks_are_converted_by_their_profile(kind, large, monkeypatch):
    monkeypatch.setattr(pixels, "LARGE_PIXELS", large)
    inks = Image.fromarray(np.dstack([255 - LINEAR, 0 * GREY]), "CMYK")
    assert error(saved(inks, kind, icc_profile=ink_profile()), RGB) < 4.5


def with_cicp(png, *points):
    chunk = b"cICP" + bytes([*points, 0, 1])
    return png[:33] + struct.pack(">I8sI", 4, chunk, zlib.crc32(chunk)) + png[33:]


def test_code_points_are_applied():
    p3 = levels(coded(P3, 1.0))
    assert error(with_cicp(saved(p3, "PNG"), 12, 8), RGB) < 2
    assert error(imagecodecs.avif_encode(p3, 100, speed=10, primaries=12, transfer=8), RGB) < 2
    assert error(heic(p3, color_primaries=12, transfer_characteristic=8, transfer_characteristics=8), RGB) < 2.5


@pytest.mark.parametrize(("transfer", "level"), [(16, 0.3800), (18, 0.3787)])
def test_the_grey_card_of_hdr_is_middle_grey(transfer, level):
    """ITU-R BT.2408 puts it at 26 nits, and white at 203."""
    data = with_cicp(saved(levels(np.full((32, 32, 3), level)), "PNG"), 9, transfer)
    assert light(decode(data, DecodeOptions(8)).pixels).mean() == pytest.approx(26 / 203, abs=0.01)


@pytest.mark.parametrize("profile", [SRGB_PROFILE, LINEAR_PROFILE[:140], b"junk", grey_profile(1.0)], ids=range(4))
def test_srgb_and_unusable_profiles_change_nothing(profile):
    data = saved(RGB, "JPEG", icc_profile=profile)
    np.testing.assert_array_equal(
        decode(data, DecodeOptions(32)).pixels, decode(saved(RGB, "JPEG"), DecodeOptions(32)).pixels
    )
    assert plain_header(data)


@pytest.mark.parametrize("padding", [0, 100_000])
def test_a_card_gets_no_jpeg_that_needs_converting(padding):
    data = saved(LINEAR, "JPEG", icc_profile=LINEAR_PROFILE + bytes(padding))
    assert plain_header(memoryview(data)) is None
    assert plain_header(data, apply_icc=False)


@pytest.fixture
def twins(tmp_path):
    (tmp_path / "bare.png").write_bytes(saved(LINEAR, "PNG"))
    (tmp_path / "tagged.png").write_bytes(saved(LINEAR, "PNG", icc_profile=LINEAR_PROFILE))
    return [tmp_path / "bare.png", tmp_path / "tagged.png"]


@pytest.mark.parametrize("managed", [False, True])
def test_files_and_pictures_in_memory_are_alike(twins, managed):
    with Image.open(twins[1]) as image:
        (batch,) = read_batches(Finder([*twins, image]), DecodeOptions(16, apply_icc=managed), 4, 1)
    bare, tagged, in_memory = batch.pixels
    assert np.array_equal(tagged, in_memory)
    assert np.array_equal(bare, tagged) != managed


def test_models_of_format_1_ignore_profiles(twins):
    models = [Model.load(path, "cpu") for path in sorted(RELEASED.glob("format-1/*.h5"))]
    assert not any(model.record.decode_options.apply_icc for model in models)
    old = next(model for model in models if model.record.features == "blobs")
    np.testing.assert_array_equal(*old.scores(twins)[1])
    assert Model(replace(old.record, format_version=2), "cpu").record.decode_options.apply_icc


def test_a_backbone_keeps_its_decoding_and_a_space_for_it():
    preset = PRESETS["balanced"]
    new = replace(preset, name="another")
    old = ModelSpec.from_state(dict(list(new.state().items())[:6]))
    assert [ModelSpec.from_state(spec.state()).managed for spec in (new, old)] == [True, False]
    assert new.space != old.space
    assert preset.space == f"{preset.name}@{preset.revision}"
    assert ModelSpec.from_state({name: value for name, value in preset.state().items() if name != "managed"}) == preset


def test_plain_files_load_no_other_library(tmp_path):
    for kind in ("JPEG", "PNG", "TIFF"):
        (tmp_path / kind).write_bytes(saved(RGB, kind))
    code = (
        "import sys, pathlib; from gpu_hcp.decode.decoder import DecodeOptions, decode\n"
        "options = DecodeOptions(8, read_metadata=True)\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir(): decode(path.read_bytes(), options)\n"
        "print({'PIL.ImageCms', 'tifffile', 'imagecodecs', 'rawpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "set()"


def test_what_is_built_on_format_1_ignores_profiles_too(twins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "format-1", tmp_path / "released"))
    labels = {str(path): [str(path.stem < "2")] for path in Path("photos").glob("[0-4].*")}
    more = with_words(Model.load("zero-shot.h5", "cpu"), WordChanges(Vocabulary(["heron"])), progress=False)
    for model in (more, train(labels, index="linear.idx", device="cpu")):
        stored = Model.from_bytes(model.to_bytes(), "stored", "cpu")
        np.testing.assert_allclose(*stored.scores(twins)[1], atol=1e-6)
    new = train(method="zero-shot", features=more.record.features, vocabulary=["heron", "sea"], device="cpu")
    assert new.embedding_space != more.embedding_space
    bare, tagged = next(new.score_batches(Finder(twins))).embedding
    assert not np.allclose(bare, tagged, atol=1e-3)
