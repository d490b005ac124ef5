"""Bags of visual words: local descriptors, quantised once a picture and pooled for each region."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gpu_hcp.features.kmeans import nearest_centres
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.papers.feng_bhanu.features.pooling import Points, pyramids


class Descriptors(NamedTuple):
    """Positions [n, p] in working pixels and values [n, p, d]. A picture uses its first ``used`` [n]."""

    x: Tensor
    y: Tensor
    values: Tensor
    used: Tensor

    def real(self) -> Tensor:
        """[m, d]: the descriptors in use, of all pictures."""
        return self.values[torch.arange(self.x.shape[1], device=self.x.device) < self.used[:, None]]


@dataclass(frozen=True)
class BagOfWords:
    describe: Callable[[Pictures], Descriptors]
    words: int
    levels: int

    def pool(self, pictures: Pictures, regions: Regions, codebook: Tensor) -> Tensor:
        x, y, values, used = self.describe(pictures)
        word = nearest_centres(values.flatten(0, 1), codebook, pictures.fused).view(x.shape)
        points = Points(x, y, word, torch.ones(x.shape, device=x.device), used)
        return pyramids(points, regions, self.levels, self.words, pictures.fused)
