"""Checks the papers' image stages and exemplar training.

On a GPU, the reference is the CPU kernel. On the CPU, it is the same steps in plain torch.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.features.kmeans import nearest_centres
from gpu_hcp.features.regions import meanshift
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.features.regions.planes import half_grey
from gpu_hcp.papers.feng_bhanu.exemplar import COSTS
from gpu_hcp.papers.feng_bhanu.features import gist, phog
from gpu_hcp.papers.feng_bhanu.features.pooling import Points, pyramids
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity as self_similarity_descriptors
from gpu_hcp.papers.feng_bhanu.features.sift import sift as sift_descriptors
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars
from gpu_hcp.self_check.comparison import agree, pictures
from gpu_hcp_kernels.planes import SIDE


def grey_planes(device: str) -> None:
    _compare(device, "planes", lambda images: [half_grey(images)], 0.001)


def mean_shift(device: str) -> None:
    _compare(device, "segments", lambda images: [meanshift.lab_colours(images), *meanshift.segment(images)], 0.05)


def edges(device: str) -> None:
    def pooled(images: Pictures) -> list[Tensor]:
        points = Points(*(part.cpu() if part.is_floating_point() else part.cpu().long() for part in phog.edges(images)))
        return [pyramids(points, _regions("cpu"), 2, 40, fused=False)]

    _compare(device, "edges", pooled, 0.05)


def gist_crops(device: str) -> None:
    _compare(device, "crops", lambda images: [gist.crops(images, _regions(images.pixels.device))], 0.001)


def gist_filters(device: str) -> None:
    planes = _random(6, gist.CROP, gist.CROP)
    _compare(device, "energies", lambda images: [gist.energies(planes.to(images.pixels.device), images.fused)], 0.01)


def self_similarity(device: str) -> None:
    _compare(device, "descriptors", lambda images: [self_similarity_descriptors(images).values], 0.01)


def sift(device: str) -> None:
    """Compare sums over the keypoints, as rounding may add a weak keypoint or change their order."""

    def sums(images: Pictures) -> list[Tensor]:
        x, y, values, used = sift_descriptors(images)
        is_used = torch.arange(x.shape[1], device=x.device) < used[:, None]
        return [torch.where(is_used[..., None], part, 0).sum(1) for part in (values, torch.stack([x, y], 2))]

    _compare(device, "descriptors", sums, 0.05)


def visual_words(device: str) -> None:
    points, centres = _random(550, 128).split(500)
    nearest = nearest_centres(points.to(device), centres.to(device), fused=True).cpu()
    distances = (points[:, None] - centres).norm(dim=2)
    agree("distances", distances.gather(1, nearest[:, None]), distances.amin(1, keepdim=True), 0.01)


def pooling(device: str) -> None:
    uniform = _random(4, 2, 500)
    points = *(uniform[:2] * SIDE).long(), (uniform[2] * 20).long(), uniform[3], torch.tensor([500, 321])

    def pooled(images: Pictures) -> list[Tensor]:
        target = images.pixels.device
        return [pyramids(Points(*(part.to(target) for part in points)), _regions(target), 3, 20, images.fused)]

    _compare(device, "histograms", pooled, 0.001)


def exemplar_training(device: str) -> None:
    """Compare the objective values, as two solvers agree on those more closely than on the weights."""
    rows, exemplars = F.normalize(_random(600, 32) - 0.5), torch.arange(4)
    problem = rows, exemplars, exemplars * 0, torch.arange(len(rows))[None] >= len(exemplars)

    def objectives(target: str, fused: bool) -> Tensor:
        weights = train_exemplars(*(part.to(target) for part in problem), COSTS, fused).cpu()  # type: ignore[call-arg, arg-type]
        margins = weights[:, :-1] @ rows.T + weights[:, -1:]
        positive_loss, negative_loss = (1 - margins.diagonal()).relu(), (1 + margins[:, len(exemplars) :]).relu().sum(1)
        return weights.square().sum(1) / 2 + COSTS[0] * positive_loss + COSTS[1] * negative_loss

    agree("objectives", objectives(device, device == "cpu"), objectives("cpu", device != "cpu"), 0.02)


def _compare(device: str, what: str, compute: Callable[[Pictures], Sequence[Tensor]], tolerance: float) -> None:
    """Run ``compute`` on two generated images, on the device and as the reference, and compare each result."""
    pixels = torch.from_numpy(pictures(2, SIDE))
    results = compute(Pictures.on(device, pixels)), compute(Pictures(pixels, fused=device != "cpu"))
    for actual, expected in zip(*results, strict=True):
        agree(what, actual, expected, tolerance)


def _regions(device: str | torch.device) -> Regions:
    """Return four boxes in the two generated images."""
    boxes = [[0, 0, SIDE, SIDE], [0, 0, SIDE, SIDE], [16, 40, 200, 136], [100, 8, 180, 250]]
    return Regions(torch.tensor(boxes, device=device), torch.tensor([0, 1, 0, 1], device=device))


def _random(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))
