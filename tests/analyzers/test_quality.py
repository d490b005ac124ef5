"""Sharpness, brightness and the flags that come from pixels alone."""

from importlib.resources import files
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy import ndimage

from gpu_hcp.analyzers.pixel_statistics import PixelStatistics, statistics_of
from gpu_hcp.analyzers.quality import BLURRY_BELOW, quality_of
from gpu_hcp.core.flags import names_of
from gpu_hcp.decode.pixels import DecodeOptions, square
from gpu_hcp.self_check.comparison import picture
from reference import pixel_statistics as reference

each_side = pytest.mark.parametrize("side", [160, 224, 256, 384])


def sample(name="astronaut.png"):
    return Image.open(files("skimage") / "data" / name).convert("RGB")


def judged(image, side=224):
    statistics = statistics_of(square(image, DecodeOptions(side)).pixels[None])
    row = {name: column[0] for name, column in quality_of(statistics, np.uint32([image.size]), None, None).items()}
    return row | {"flags": names_of(row["flags"])}


def with_noise(levels, deviation):
    noise = np.random.default_rng(0).normal(0, deviation, np.shape(levels))
    return Image.fromarray((levels + noise).clip(0, 255).astype(np.uint8))


def exposed(image, factor):
    return with_noise(np.asarray(image, float) * factor, 2)


@given(st.integers(0, 2**16), st.integers(24, 70), st.sampled_from([0.3, 1, 2]))
def test_the_statistics_are_those_of_the_plain_formulas(seed, side, gain):
    pixels = (picture(seed, side, side) * float(gain)).clip(0, 255).astype(np.uint8)
    actual = PixelStatistics(*statistics_of(pixels[None])[0].tolist())._asdict()
    assert actual == pytest.approx(reference.statistics(pixels), rel=2e-3, abs=0.01)


def test_torch_gives_the_same_statistics_for_each_photo_of_a_batch(device):
    batch = np.stack([picture(seed, 224, 224) for seed in range(9)])
    one_by_one = np.concatenate([statistics_of(pixels[None]) for pixels in batch])
    assert np.array_equal(statistics_of(batch), one_by_one)
    np.testing.assert_allclose(statistics_of(torch.tensor(batch, device=device)).cpu(), one_by_one, 2e-3, 1e-3)


@each_side
@pytest.mark.parametrize("name", ["astronaut.png", "coffee.png", "rocket.jpg", "grass.png", "camera.png"])
def test_a_good_photo_has_no_flag_and_loses_sharpness_as_it_is_blurred(name, side):
    photo = sample(name)
    good, soft, lost = (judged(photo.filter(ImageFilter.GaussianBlur(radius)), side) for radius in (0, 1.2, 4))
    assert (good["flags"], lost["flags"]) == ([], ["blurry"])
    assert 1 >= good["sharpness"] > soft["sharpness"] > lost["sharpness"] >= 0
    assert good["sharpness"] > BLURRY_BELOW > lost["sharpness"]
    assert good["brightness"] == pytest.approx(np.mean(photo.convert("L")) / 255, abs=0.03)


@pytest.mark.parametrize("streak", [np.ones((1, 21)), np.ones((21, 1)), np.eye(15), np.eye(15)[::-1]])
def test_camera_shake_is_blur_in_any_direction(streak):
    shaken = ndimage.convolve(np.asarray(sample(), float), streak[..., None] / streak.sum())
    assert judged(with_noise(shaken, 1))["flags"] == ["blurry"]


@each_side
def test_a_portrait_with_a_soft_background_is_not_blurry(side):
    photo, head_and_shoulders = sample(), Image.new("L", (512, 512))
    ImageDraw.Draw(head_and_shoulders).ellipse((140, 20, 310, 300), 255)
    mask = head_and_shoulders.filter(ImageFilter.GaussianBlur(6))
    assert judged(Image.composite(photo, photo.filter(ImageFilter.GaussianBlur(12)), mask), side)["flags"] == []


@pytest.mark.parametrize("ground", ["white", "skyblue", "black"])
def test_a_small_sharp_subject_on_a_plain_ground_has_no_flag(ground):
    scene = Image.new("RGB", (1200, 900), ground)
    scene.paste(sample().resize((150, 150)), (370, 260))
    assert judged(scene)["flags"] == []


def test_low_contrast_is_not_blur():
    assert judged(ImageEnhance.Contrast(sample()).enhance(0.2))["flags"] == []


@pytest.mark.parametrize("length", [8, 32, 100, 128, 150, 200])
def test_a_small_photo_is_not_blurry_for_having_been_enlarged(length):
    row = judged(sample().resize((length, length), Image.Resampling.LANCZOS))
    assert (row["flags"], np.isnan(row["sharpness"])) == ([], length < 125)


def test_an_underexposed_photo_is_dark_and_a_night_scene_is_not():
    night = exposed(sample("rocket.jpg"), 0.15)
    assert judged(night)["flags"] == ["dark"]
    for left in range(100, 600, 90):
        ImageDraw.Draw(night).ellipse((left, 300, left + 9, 309), "#ffe0a0")
    assert judged(night)["flags"] == []
    assert judged(sample("hubble_deep_field.jpg"))["flags"] == []


def test_a_washed_out_photo_is_overexposed_and_white_paper_is_not():
    assert [judged(exposed(sample("chelsea.png"), factor))["flags"] for factor in (3, 4.5)] == [["overexposed"]] * 2
    touching_the_edge = ImageOps.expand(exposed(sample("chelsea.png"), 1.3), (200, 150, 200, 0), "white")
    assert judged(touching_the_edge)["flags"] == []
    page = ImageOps.expand(exposed(sample("page.png"), 1.8).resize((768, 382)), 80, "white")
    assert judged(page)["flags"] == []


@each_side
@pytest.mark.parametrize("deviation", [0, 3, 40])
@pytest.mark.parametrize(
    ("top", "bottom", "flags"),
    [(0, 0, ["dark", "blank"]), (255, 255, ["blank"]), ((40, 90, 200), (200, 180, 90), ["blank"])],
)
def test_a_plain_or_shaded_frame_is_blank_and_has_no_sharpness(top, bottom, flags, deviation, side):
    shades = np.linspace(np.broadcast_to(top, 3), bottom, 480)[:, None].repeat(640, 1)
    row = judged(with_noise(shades, deviation), side)
    assert (row["flags"], np.isnan(row["sharpness"])) == (flags, True)


def test_a_pattern_that_fills_the_frame_is_not_blank():
    table = Image.new("RGB", (1200, 750), "white")
    for top, left in product(range(0, 750, 30), range(0, 1200, 150)):
        ImageDraw.Draw(table).rectangle((left, top, left + 150, top + 30), outline="silver")
        ImageDraw.Draw(table).text((left + 8, top + 6), str(top * left), "black", font_size=15)
    assert "blank" not in judged(table)["flags"]


def test_a_page_with_one_word_is_not_blank():
    page = Image.new("RGB", (1700, 2200), "white")
    ImageDraw.Draw(page).text((800, 1000), "Signed", "black", font_size=40)
    assert "blank" not in judged(page)["flags"]
