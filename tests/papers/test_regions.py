import numpy as np
import pytest
import torch
from PIL import Image
from skimage.color import rgb2lab

from gpu_hcp.features.regions import meanshift
from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.pictures import Pictures
from pictures import WHOLE, batch, either_form, flat, host, leaves, noise, winding_modes
from reference import segments as reference


def whole_numbers(planes):
    return host(planes).astype(int).transpose(0, 2, 3, 1)


def modes_of(pictures):
    colours = meanshift.lab_colours(pictures)
    return run_fused("meanshift", "modes", colours) if pictures.fused else meanshift.seek_modes(colours)


@either_form
def test_colours_are_scikit_images_lab_rounded(device, fused):
    corners = np.array(list(np.ndindex(2, 2, 2)), np.uint8).repeat(32, 0)[None].repeat(256, 0) * 255
    pixels = [leaves(0), noise(0)[::4, ::4].repeat(4, 0).repeat(4, 1), leaves(1) // 16, corners]
    expected = rgb2lab(np.reshape(pixels, (-1, 64, 4, 64, 4, 3)).mean((2, 4)) / 255)
    found = whole_numbers(meanshift.lab_colours(batch(device, fused, *pixels)))
    assert np.abs(found - expected).max() < 0.501


@either_form
def test_modes_equal_the_reference(device, fused):
    pictures = batch(device, fused, leaves(0), noise(1))
    spots = [(0, 0), (0, 63), (63, 0), (63, 63), *np.random.default_rng(0).integers(0, 64, (200, 2))]
    colours, modes = whole_numbers(meanshift.lab_colours(pictures)), whole_numbers(modes_of(pictures))
    for image, found in zip(colours, modes, strict=True):
        assert [found[y, x].tolist() for y, x in spots] == [reference.mode_of(image, y, x) for y, x in spots]
    assert (colours != modes).any(3).mean() > 0.5


def test_modes_of_the_most_distant_colours_equal_the_reference():
    """The kernel's 16-bit squares and sums are largest for opposite colours, and for a pixel 9 from all around it."""
    corners = np.array(list(np.ndindex(2, 2, 2))) * [100, 184, 202] - [0, 86, 108]
    image = corners[np.random.default_rng(0).integers(0, 8, (64, 64))]
    image[8:24, 8:40] = 50, 0, 0
    image[16, 16, 0], image[16, 32, 0] = 41, 59
    found = whole_numbers(run_fused("meanshift", "modes", torch.tensor(image.transpose(2, 0, 1)[None]).float()))[0]
    spots = [(y, x) for y in (0, 9, 16, 63) for x in range(64)]
    assert [found[y, x].tolist() for y, x in spots] == [reference.mode_of(image, y, x) for y, x in spots]


@either_form
def test_segments_equal_the_reference(device, fused):
    modes = np.concatenate([whole_numbers(modes_of(batch(device, fused, leaves(0), flat(9)))), winding_modes()])
    planes = torch.tensor(modes.transpose(0, 3, 1, 2), dtype=torch.float32, device=device)
    found = run_fused("meanshift", "segments", planes) if fused else meanshift.group(planes)
    for image, mask, boxes in zip(modes, *map(host, found), strict=True):
        expected_mask, expected_boxes = reference.segments(image)
        np.testing.assert_array_equal(mask, expected_mask)
        np.testing.assert_array_equal(boxes, expected_boxes)


def test_kernel_and_twin_give_the_same_segments_of_real_photos(device, data):
    photos = [np.asarray(Image.open(path)) for path in sorted((data / "osr/images").iterdir())[::450]]
    pictures = batch(device, True, *photos)
    twin = meanshift.group(meanshift.seek_modes(meanshift.lab_colours(pictures)))
    for found, expected in zip(meanshift.segment(pictures), twin, strict=True):
        assert torch.equal(found, expected)


@either_form
def test_finds_grainy_blocks_by_size_and_absorbs_a_speck(device, fused):
    picture = flat((90, 140, 220))
    picture[160:], picture[40:100, 120:200], picture[20:36, 20:36] = (40, 130, 40), (200, 40, 40), 250
    picture = picture + noise(0) // 48
    regions, used = meanshift.salient_regions(batch(device, fused, flat(0), picture))
    assert used.sum(1).tolist() == [2, 4]
    assert regions.owner.tolist() == [0] * 9 + [1] * 9
    boxes = [tuple(box) for box in regions.boxes[used.flatten()].tolist()]
    assert boxes == [WHOLE, WHOLE, WHOLE, (0, 0, 256, 160), (0, 160, 256, 256), (120, 40, 200, 100)]


@either_form
def test_every_slot_is_a_box_inside_the_picture(device, fused):
    regions, used = meanshift.salient_regions(batch(device, fused, noise(0), flat(255), leaves(2)))
    first, last = regions.boxes.split(2, 1)
    assert ((first >= 0) & (first < last) & (last <= 256)).all()
    assert used[:, :2].all()
    assert used[2].all()


@either_form
def test_a_batch_equals_a_loop(device, fused):
    pixels = leaves(1), noise(2), leaves(2)
    together = meanshift.segment(batch(device, fused, *pixels))
    for number, picture in enumerate(pixels):
        alone = meanshift.segment(batch(device, fused, picture))
        assert torch.equal(alone.masks[0], together.masks[number])
        assert torch.equal(alone.boxes[0], together.boxes[number])


@either_form
def test_modes_do_not_favour_rows_or_columns(device, fused):
    upright, transposed = modes_of(batch(device, fused, leaves(1), leaves(1).transpose(1, 0, 2)))
    assert torch.equal(upright, transposed.mT)


@pytest.mark.parametrize("view", [np.s_[::2], np.s_[:0]], ids=["strided", "empty"])
def test_takes_any_view_of_a_batch(device, view):
    pixels = np.stack([leaves(0), noise(0), leaves(1)])
    masks = meanshift.segment(Pictures.on(device, pixels)).masks
    assert torch.equal(meanshift.segment(Pictures.on(device, pixels[view])).masks, masks[view])
