"""k-means, visual words and projection, and what all five features have in common."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from gpu_hcp.core.kernels import has_cupy
from gpu_hcp.features.kmeans import kmeans, nearest_centres
from gpu_hcp.features.pca import project
from gpu_hcp.features.regions.meanshift import salient_regions
from gpu_hcp.papers.feng_bhanu.features.gist import gist
from gpu_hcp.papers.feng_bhanu.features.phog import phog, phog360
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity
from gpu_hcp.papers.feng_bhanu.features.sift import sift
from gpu_hcp.papers.feng_bhanu.features.words import BagOfWords
from pictures import BOXES, WHOLE, batch, either_form, flat, host, leaves, noise, regions
from reference.box_features import pyramid


def scattered(device, *shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def with_codebook(bag, size):
    def feature(pictures, boxes):
        codebook = scattered(pictures.pixels.device, bag.words, size) ** 2
        return bag.pool(pictures, boxes, codebook if size == 30 else torch.nn.functional.normalize(codebook))

    return feature


each_feature = pytest.mark.parametrize(
    ("feature", "length"),
    [
        pytest.param(gist, 960, id="gist"),
        pytest.param(phog, 1700, id="phog"),
        pytest.param(phog360, 3400, id="phog360"),
        pytest.param(with_codebook(BagOfWords(self_similarity, 300, 3), 30), 6300, id="self-similarity"),
        pytest.param(with_codebook(BagOfWords(sift, 1000, 1), 128), 1000, id="sift"),
    ],
)


@either_form
@each_feature
def test_a_batch_equals_a_loop_at_the_papers_length(device, fused, feature, length):
    pixels, owner = (leaves(0), flat(77), noise(0)), [2, 0, 1, 0, 1, 2] * 3
    boxes = [box for box in BOXES for _ in range(3)]
    pictures = batch(device, fused, *pixels)
    together = host(feature(pictures, regions(device, boxes, owner)))
    assert together.shape == (len(boxes), length)
    assert together.dtype == np.float32
    assert ((together >= 0) & (together < 2)).all()
    assert feature(pictures, regions(device, [])).shape == (0, length)
    for number, picture in enumerate(pixels):
        own = np.equal(owner, number)
        alone = feature(batch(device, fused, picture), regions(device, np.array(boxes)[own].tolist()))
        # torch picks its algorithms by the batch's size, and their rounding can move a point or a word.
        slack = 1e-5 if fused and device == "cpu" else 0.02
        assert np.abs(host(alone) ** 2 - together[own] ** 2).sum() <= slack * (together[own] ** 2).sum() + 1e-4


@each_feature
def test_any_form_on_any_device_agrees_with_the_cpu_kernels_on_real_photos(device, data, feature, length):
    photos = [np.asarray(Image.open(path)) for path in sorted((data / "osr/images").iterdir())[::700]]
    boxes, _ = salient_regions(batch("cpu", True, *photos))
    expected = host(feature(batch("cpu", True, *photos), boxes))
    boxes = regions(device, boxes.boxes.tolist(), boxes.owner.tolist())
    for fused in {False, has_cupy() and device != "cpu"}:
        found = host(feature(batch(device, fused, *photos), boxes))
        assert np.abs(found**2 - expected**2).sum() < 0.005 * (expected**2).sum()


@either_form
def test_a_bag_counts_the_nearest_words_of_the_real_points(device, fused):
    pictures, codebook = batch(device, fused, leaves(0) // 8), scattered(device, 50, 128) / 6
    x, y, values, used = (host(part[0]) for part in sift(pictures))
    word = cdist(values[:used], host(codebook)).argmin(1)
    assert used < 256
    found = BagOfWords(sift, 50, 2).pool(pictures, regions(device, [WHOLE, BOXES[1]]), codebook)
    expected = [pyramid(x[:used], y[:used], word, np.ones(used), box, 2, 50) for box in BOXES[:2]]
    assert_allclose(host(found), expected, atol=1e-6)


@either_form
@pytest.mark.parametrize(
    ("count", "size", "words"), [(1031, 30, 300), (3, 128, 1000), (9, 1, 33), (5, 7, 1), (0, 4, 2)]
)
def test_nearest_centres_are_scipys(device, fused, count, size, words):
    points, centres = scattered(device, count, size) - 0.5, scattered(device, words, size, seed=1) - 0.5
    distances = cdist(host(points), host(centres), "sqeuclidean")
    nearest = host(nearest_centres(points, centres, fused))
    assert_allclose(distances[np.arange(count), nearest], distances.min(1), atol=1e-5)


@either_form
def test_the_first_of_equal_centres_wins(device, fused):
    centres = scattered(device, 8, 5)
    assert nearest_centres(centres, centres.repeat(9, 1), fused).tolist() == list(range(8))


def clustered(count, seed):
    """Vectors that vary mostly along a few directions, as descriptors do, so that the bounds rule most centres out."""
    mixing = scattered("cpu", 128, 128) * 0.9 ** torch.arange(128)[:, None]
    return (scattered("cpu", count, 128, seed=seed) - 0.5) @ mixing + 3


def test_a_large_codebook_is_searched_exactly():
    centres = clustered(601, seed=1)
    halfway = 0.499 * centres[:300] + 0.501 * centres[cdist(centres[:300], centres).argsort(1)[:, 1]]
    points = torch.cat([clustered(700, seed=2), halfway, centres[::7], centres.mean(0)[None], 0 * centres[:1]])
    expected = cdist(points, centres).argmin(1)
    assert_array_equal(nearest_centres(points, centres, fused=True), expected)
    assert_array_equal(nearest_centres(points, centres.repeat(2, 1), fused=True), expected)
    assert not nearest_centres(points, torch.zeros(601, 128), fused=True).any()


@pytest.mark.parametrize("words", [20, 601])
def test_only_the_wanted_points_are_quantised(words):
    points, centres, wanted = clustered(300, seed=2), clustered(words, seed=1), scattered("cpu", 300) < 0.4
    expected = cdist(points, centres).argmin(1)
    assert_array_equal(nearest_centres(points, centres, True, wanted), np.where(wanted, expected, 0))
    assert not nearest_centres(points, centres, True, wanted & False).any()


@either_form
@pytest.mark.parametrize(("count", "size", "axes"), [(131, 1700, 64), (3, 512, 64), (0, 70, 64), (5, 70, 2)])
def test_projection_is_the_product_of_the_centred_rows(device, fused, count, size, axes):
    rows = scattered(device, count, size) - 0.5
    rows *= scattered(device, count, size, seed=1) < torch.linspace(0, 1, count, device=device)[:, None]
    mean, basis = scattered(device, size, seed=2) / 10, scattered(device, size, axes, seed=3) - 0.5
    expected = (host(rows).astype(float) - host(mean)) @ host(basis)
    assert_allclose(host(project(rows, mean, basis, fused)), expected, atol=2e-5)


def test_projection_refuses_axes_of_another_feature():
    with pytest.raises(ValueError, match="cannot project"):
        project(torch.zeros(2, 100), torch.zeros(90), torch.zeros(90, 64), fused=True)


def test_kmeans_takes_scikit_learns_steps(device):
    points = scattered(device, 600, 6)
    start = host(kmeans(points, 10, seed=3, rounds=0))
    expected = KMeans(10, init=start, n_init=1, max_iter=12, tol=0).fit(host(points)).cluster_centers_
    assert_allclose(host(kmeans(points, 10, seed=3)), expected, atol=1e-5)
    assert not np.allclose(host(kmeans(points, 10, seed=4)), expected)


def test_kmeans_restarts_centres_that_lose_their_points(device):
    spots = scattered(device, 6, 3)
    points = spots.repeat(50, 1)
    assert len(kmeans(points, 6, seed=0, rounds=0).unique(dim=0)) < 6
    assert cdist(host(spots), host(kmeans(points, 6, seed=0, rounds=40))).min(1).max() < 1e-5


def test_kmeans_with_fewer_points_than_centres(device):
    points = scattered(device, 3, 4)
    assert torch.equal(kmeans(points, 7, seed=0).unique(dim=0), points.unique(dim=0))
    assert kmeans(points[:0], 7, seed=0).shape == (7, 4)
