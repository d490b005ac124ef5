"""The local descriptors: self-similarity and Hessian-affine SIFT."""

from difflib import SequenceMatcher

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_hcp.features.regions.fused import run_fused
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp.papers.feng_bhanu.features import sift
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity
from pictures import batch, either_form, flat, host, in_grey, leaves, noise, stripes
from reference import local_features as reference
from reference.box_features import grey

pytestmark = either_form


def halved(picture):
    return grey(picture).reshape(128, 2, 128, 2).mean((1, 3))


def described(device, fused, picture):
    """The real points' frames and descriptors."""
    halves = half_grey(batch(device, fused, picture))
    found = run_fused("sift", "describe", halves) if fused else sift.describe(halves)
    frames, values, used = (host(part[0]) for part in found)
    return frames[:used], values[:used]


def test_self_similarity_equals_the_reference(device, fused):
    pixels = leaves(0), noise(0)
    x, y, values, used = map(host, self_similarity(batch(device, fused, *pixels)))
    assert used.tolist() == [625, 625]
    for number, picture in enumerate(pixels):
        image = halved(picture)
        for tile in (0, 24, 600, 624, 15, 16, *range(31, 600, 61)):
            row, column = divmod(tile, 25)
            assert_allclose(values[number, tile], reference.self_similarity(image, row, column), atol=1e-4)
            assert (x[number, tile], y[number, tile]) == (7 + 10 * column, 7 + 10 * row)


def test_self_similarity_ignores_polarity_and_added_light(device, fused):
    plain, *others = host(self_similarity(batch(device, fused, leaves(0), 255 - leaves(0), leaves(0) + 30)).values)
    assert plain.std() > 0.2
    assert_allclose(others, [plain, plain], atol=1e-3)


def test_a_line_resembles_itself_lengthwise_and_a_flat_tile_everywhere(device, fused):
    line = flat(50)
    line[126:128] = 200
    tile, far = host(self_similarity(batch(device, fused, line)).values).reshape(25, 25, 3, 10)[[12, 0], 12]
    assert_allclose(tile[1:, [0, 5]], 1)
    assert tile[:, [2, 3, 7, 8]].max() < 0.7
    assert_allclose(far, 1)


@pytest.mark.parametrize("picture", [leaves(0), noise(0)], ids=["leaves", "noise"])
def test_sift_equals_the_reference(device, fused, picture):
    frames, values = described(device, fused, picture)
    space = reference.scale_space(halved(picture))
    points = reference.hessian_points(space)
    assert len(points) > 50
    found = [tuple(point) for point in frames[:, :3].astype(int).tolist()]
    assert SequenceMatcher(a=found, b=points).ratio() > 0.98  # rounding decides a near tie now and then
    for number in range(0, len(found), 9):
        shape = reference.affine_shape(space, found[number])
        assert_allclose(frames[number, 3:], shape[[0, 1, 1], [0, 0, 1]], atol=1e-3)
        assert_allclose(values[number] ** 2, reference.root_sift(space, found[number], shape) ** 2, atol=2e-4)


@pytest.mark.parametrize(("sigma", "elongation", "degrees"), [(2, 1, 0), (4, 1, 0), (3, 2, 0), (3, 2, 50)])
def test_a_blob_gives_its_centre_scale_and_shape(device, fused, sigma, elongation, degrees):
    (y, x), angle = np.mgrid[:256, :256] / 2 - 0.25, np.radians(degrees)
    along = (x - 70) * np.cos(angle) + (y - 50) * np.sin(angle)
    across = (y - 50) * np.cos(angle) - (x - 70) * np.sin(angle)
    blob = in_grey(30 + 200 * np.exp(-(along**2 / elongation + across**2 * elongation) / (2 * sigma**2)))
    column, row, level, a, c, d = described(device, fused, blob)[0][0]
    assert (column, row) == (70, 50)
    assert 2 ** (level / 2) == pytest.approx(sigma, rel=0.1)
    axes, lengths, _ = np.linalg.svd([[a, 0], [c, d]])
    assert lengths[0] / lengths[1] == pytest.approx(elongation, rel=0.25)
    assert elongation == 1 or abs(axes[:, 0] @ [np.cos(angle), np.sin(angle)]) > 0.99
    points = sift.sift(batch(device, fused, blob))
    assert (points.x[0, 0], points.y[0, 0]) == (141, 101)


def test_points_and_descriptors_survive_an_affine_warp(device, fused):
    warp = np.array([[1.2, 0, -25], [0.3, 0.85, -20]])
    warped = cv2.warpAffine(leaves(0), warp, (256, 256), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    (frames, values), (moved, moved_values) = (described(device, fused, p) for p in (leaves(0), warped))
    expected = ((2 * frames[:60, :2] + 0.5) @ warp[:, :2].T + warp[:, 2] - 0.5) / 2
    visible = ((expected > 8) & (expected < 120)).all(1)
    matched = moved[(values[:60] @ moved_values.T).argmax(1), :2]
    assert visible.sum() > 30
    assert (np.linalg.norm(matched - expected, axis=1)[visible] < 2.5).mean() > 0.7


def test_sift_mirrors_with_the_picture_and_ignores_gain_and_added_light(device, fused):
    dim = leaves(1) // 2
    frames, values = (part[:40] for part in described(device, fused, dim))
    mirrored_frames, mirrored = (part[:40] for part in described(device, fused, dim[:, ::-1]))
    assert_allclose(mirrored_frames * [-1, 1, 1, 1, -1, 1] + [127, 0, 0, 0, 0, 0], frames, atol=1e-3)
    unmirrored = mirrored.reshape(40, 8, 4, 4)[:, (4 - np.arange(8)) % 8, :, ::-1].reshape(40, 128)
    assert_allclose(unmirrored**2, values**2, atol=2e-4)
    assert_allclose(described(device, fused, dim * 2 + 20)[1][:40] ** 2, values**2, atol=2e-4)
    assert_allclose(np.linalg.norm(values, axis=1), 1, atol=1e-4)


def test_flat_pictures_and_straight_stripes_have_no_points_and_a_busy_one_has_the_most(device, fused):
    found = sift.sift(batch(device, fused, flat(0), flat(255), stripes(0, 20), leaves(0)))
    assert found.used.tolist() == [0, 0, 0, 256]
    assert found.values.isfinite().all()
    assert found.real().shape == (256, 128)
