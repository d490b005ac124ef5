"""GIST, the two PHOGs, and the pooling that PHOG shares with the bags of words."""

from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from gpu_hcp.features.regions.pictures import Pictures
from gpu_hcp.papers.feng_bhanu.features.gist import crops, energies, gist
from gpu_hcp.papers.feng_bhanu.features.phog import edges, phog, phog360
from gpu_hcp.papers.feng_bhanu.features.pooling import Points, pyramids
from pictures import (
    BOXES,
    WHOLE,
    batch,
    either_form,
    faint_spiral,
    flat,
    host,
    leaves,
    noise,
    regions,
    stripes,
)
from reference import box_features as reference

pytestmark = either_form


def of_whole(feature, device, fused, *pixels):
    return host(feature(batch(device, fused, *pixels), regions(device, [WHOLE] * len(pixels), range(len(pixels)))))


def edge_map(pictures: Pictures, number=0):
    x, y, _, weight, used = (host(part[number]) for part in edges(pictures))
    found = np.zeros((256, 256), bool)
    found[y[:used], x[:used]] = weight[:used] > 0
    return found


def test_gist_equals_the_reference(device, fused):
    pixels, owner = [leaves(0), noise(0)], [0, 1, 0, 1, 1, 0]
    found = host(gist(batch(device, fused, *pixels), regions(device, BOXES, owner)))
    expected = [reference.gist(pixels[number], box) for number, box in zip(owner, BOXES, strict=True)]
    assert_allclose(found**2, np.square(expected), rtol=1e-4, atol=2e-7)


def test_energies_are_numpys_for_any_filters(fused):
    random = np.random.default_rng(0)
    planes, filters = random.random((11, 32, 32), np.float32), random.random((3, 32, 32), np.float32)
    filters[1, 5:29], filters[2] = 0, 0
    expected = np.abs(np.fft.ifft2(np.fft.fft2(planes)[:, None] * filters)).reshape(11, 3, 4, 8, 4, 8).mean((3, 5))
    with mock.patch("gpu_hcp.papers.feng_bhanu.features.gist.gabor_filters", return_value=torch.tensor(filters)):
        assert_allclose(energies(torch.tensor(planes), fused), expected, atol=1e-6)


def test_crops_are_opencvs_area_resize_where_cells_are_whole_pixels(device, fused):
    found = crops(batch(device, fused, leaves(0)), regions(device, [(7, 30, 103, 190)]))
    expected = cv2.resize(leaves(0)[30:190, 7:103] / 255, (32, 32), interpolation=cv2.INTER_AREA)
    assert_allclose(host(found)[0].transpose(1, 2, 0), expected, atol=1e-6)


@pytest.mark.parametrize(("degrees", "period", "band"), [(0, 26, 0), (90, 26, 4), (135, 45, 10), (45, 91, 19)])
def test_gist_answers_stripes_in_their_own_filter(device, fused, degrees, period, band):
    energy = of_whole(gist, device, fused, stripes(degrees, period)).reshape(3, 20, 16).mean(2)
    assert energy[0].argmax() == band
    assert energy[1:].max() < 1e-3  # the stripes have no colour


def test_gist_turns_with_the_picture_and_scales_with_its_brightness(device, fused):
    dim = leaves(0) // 4
    plain, turned, bright = of_whole(gist, device, fused, dim, dim[::-1, ::-1], dim * 4).reshape(3, 60, 16)
    assert_allclose(turned[:, ::-1], plain, atol=1e-4)
    assert_allclose(bright, 2 * plain, atol=1e-4)


@pytest.mark.parametrize(("feature", "words"), [(phog, 20), (phog360, 40)])
def test_phog_equals_the_reference(device, fused, feature, words):
    found = host(feature(batch(device, fused, flat(0), leaves(0)), regions(device, BOXES, [1] * len(BOXES))))
    points = reference.edge_points(leaves(0))
    expected = np.array([reference.pyramid(*points, box, 4, words) for box in BOXES])
    # Rounding may move one edge pixel in thousands. Each of the four levels sums to 1.
    assert np.abs(found**2 - expected**2).sum(1).max() < 4 * 2e-3


@pytest.mark.parametrize("picture", [leaves(1), noise(0)], ids=["leaves", "noise"])
def test_edges_are_opencvs(device, fused, picture):
    gx, gy = (np.round(part * 8000).astype(np.int16) for part in reference.gradients(picture))
    expected = cv2.Canny(gx, gy, 800, 1600, L2gradient=True) > 0
    assert (edge_map(batch(device, fused, picture)) != expected).sum() < 0.005 * expected.sum()


def test_hysteresis_follows_a_faint_edge_only_from_a_strong_one(device, fused):
    pictures = batch(device, fused, faint_spiral(seeded=False), faint_spiral(seeded=True))
    x, y, _, weight = reference.edge_points(faint_spiral(seeded=True))
    assert (weight < 0.2).sum() > 2000
    assert not edge_map(pictures, 0).any()
    assert edge_map(pictures, 1)[y, x].mean() > 0.99


def test_only_oriented_phog_tells_a_dark_sky_from_a_bright_one(device, fused):
    bright_above = flat(40)
    bright_above[:100], bright_above[100] = 200, 120
    pixels = bright_above, 255 - bright_above, bright_above.transpose(1, 0, 2)
    assert_allclose(of_whole(phog360, device, fused, *pixels)[:, :40], np.eye(40)[[30, 10, 20]], atol=1e-5)
    assert_allclose(of_whole(phog, device, fused, *pixels)[:, :20], np.eye(20)[[10, 10, 0]], atol=1e-5)


def test_phog_mirrors_with_the_picture_and_ignores_added_light(device, fused):
    found = of_whole(phog360, device, fused, leaves(0), leaves(0)[:, ::-1], leaves(0) + 30)
    plain, mirrored, lighter = found[:, -64 * 40 :].reshape(3, 8, 8, 40) ** 2
    assert np.abs(mirrored[:, ::-1, (20 - np.arange(40)) % 40] - plain).sum() < 2e-3
    assert np.abs(lighter - plain).sum() < 2e-3


def test_a_flat_picture_has_no_edges_and_the_same_gist_in_every_cell(device, fused):
    assert not of_whole(phog360, device, fused, flat(0), flat(255), flat((200, 30, 90))).any()
    cells = of_whole(gist, device, fused, flat((200, 30, 90))).reshape(60, 16) ** 2
    assert np.ptp(cells, axis=1).max() < 1e-6 < cells.max()


@pytest.mark.parametrize(("levels", "words"), [(1, 1000), (3, 300), (4, 20), (2, 1)])
def test_pyramids_equal_the_reference(device, fused, levels, words):
    random, used = np.random.default_rng(levels), np.array([700, 0, 3000])
    x, y = random.integers(0, 256, (2, 3, 3000))
    x[:, :2] = y[:, :2] = 0, 255
    parts = x, y, random.integers(0, 2 * words, x.shape), random.random(x.shape, np.float32)
    corners = np.sort(random.integers(0, 256, (30, 2, 2)), 1).reshape(30, 4) + np.array([0, 0, 1, 1])
    boxes, owner = [*BOXES, *corners.tolist()], [2] * len(BOXES) + [0, 1, 2] * 10
    points = Points(*(torch.as_tensor(part, device=device) for part in (*parts, used)))
    found = host(pyramids(points, regions(device, boxes, owner), levels, words, batch(device, fused, x).fused))
    for row, box, number in zip(found, boxes, owner, strict=True):
        own = (part[number, : used[number]] for part in parts)
        assert_allclose(row, reference.pyramid(*own, box, levels, words), atol=1e-5)
