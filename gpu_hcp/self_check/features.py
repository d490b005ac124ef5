"""The papers' image stages. A card's twin is the CPU's kernel, and that one's is the same steps in plain torch."""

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
from gpu_hcp.papers.feng_bhanu.features.self_similarity import self_similarity as similarities
from gpu_hcp.papers.feng_bhanu.features.sift import sift as described
from gpu_hcp.papers.feng_bhanu.hinge import train_exemplars
from gpu_hcp.self_check.comparison import agree, pictures
from gpu_hcp_kernels.planes import SIDE


def grey_planes(device: str) -> None:
    _compare(device, "planes", lambda each: [half_grey(each)], 0.001)


def mean_shift(device: str) -> None:
    _compare(device, "segments", lambda each: [meanshift.lab_colours(each), *meanshift.segment(each)], 0.05)


def edges(device: str) -> None:
    def pooled(each: Pictures) -> list[Tensor]:
        points = Points(*(part.cpu() if part.is_floating_point() else part.cpu().long() for part in phog.edges(each)))
        return [pyramids(points, _regions("cpu"), 2, 40, fused=False)]

    _compare(device, "edges", pooled, 0.05)


def gist_crops(device: str) -> None:
    _compare(device, "crops", lambda each: [gist.crops(each, _regions(each.pixels.device))], 0.001)


def gist_filters(device: str) -> None:
    planes = _random(6, gist.CROP, gist.CROP)
    _compare(device, "energies", lambda each: [gist.energies(planes.to(each.pixels.device), each.fused)], 0.01)


def self_similarity(device: str) -> None:
    _compare(device, "descriptors", lambda each: [similarities(each).values], 0.01)


def sift(device: str) -> None:
    """Sums, as rounding may add a weak point or change their order."""

    def sums(each: Pictures) -> list[Tensor]:
        x, y, values, used = described(each)
        real = torch.arange(x.shape[1], device=x.device) < used[:, None]
        return [torch.where(real[..., None], part, 0).sum(1) for part in (values, torch.stack([x, y], 2))]

    _compare(device, "descriptors", sums, 0.05)


def visual_words(device: str) -> None:
    points, centres = _random(550, 128).split(500)
    found = nearest_centres(points.to(device), centres.to(device), fused=True).cpu()
    distances = (points[:, None] - centres).norm(dim=2)
    agree("distances", distances.gather(1, found[:, None]), distances.amin(1, keepdim=True), 0.01)


def pooling(device: str) -> None:
    places = _random(4, 2, 500)
    points = *(places[:2] * SIDE).long(), (places[2] * 20).long(), places[3], torch.tensor([500, 321])

    def pooled(each: Pictures) -> list[Tensor]:
        here = each.pixels.device
        return [pyramids(Points(*(part.to(here) for part in points)), _regions(here), 3, 20, each.fused)]

    _compare(device, "histograms", pooled, 0.001)


def exemplar_training(device: str) -> None:
    """Two solvers agree in what they minimise."""
    rows, exemplars = F.normalize(_random(600, 32) - 0.5), torch.arange(4)
    problem = rows, exemplars, exemplars * 0, torch.arange(len(rows))[None] >= len(exemplars)

    def objectives(on: str, fused: bool) -> Tensor:
        weights = train_exemplars(*(part.to(on) for part in problem), COSTS, fused).cpu()  # type: ignore[call-arg, arg-type]
        margins = weights[:, :-1] @ rows.T + weights[:, -1:]
        own, others = (1 - margins.diagonal()).relu(), (1 + margins[:, len(exemplars) :]).relu().sum(1)
        return weights.square().sum(1) / 2 + COSTS[0] * own + COSTS[1] * others

    agree("objectives", objectives(device, device == "cpu"), objectives("cpu", device != "cpu"), 0.02)


def _compare(device: str, what: str, compute: Callable[[Pictures], Sequence[Tensor]], tolerance: float) -> None:
    pixels = torch.from_numpy(pictures(2, SIDE))
    results = compute(Pictures.on(device, pixels)), compute(Pictures(pixels, fused=device != "cpu"))
    for found, expected in zip(*results, strict=True):
        agree(what, found, expected, tolerance)


def _regions(device: str | torch.device) -> Regions:
    boxes = [[0, 0, SIDE, SIDE], [0, 0, SIDE, SIDE], [16, 40, 200, 136], [100, 8, 180, 250]]
    return Regions(torch.tensor(boxes, device=device), torch.tensor([0, 1, 0, 1], device=device))


def _random(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))
