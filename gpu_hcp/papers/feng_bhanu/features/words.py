"""Bags of visual words: local descriptors are quantised once for each photo, and pooled for each region."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gpu_hcp.features.kmeans import nearest_centres
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp.papers.feng_bhanu.features.pooling import Points, pyramids


class Descriptors(NamedTuple):
    """Local descriptors: pixel positions [n, p] and values [n, p, d]. Only a photo's first ``used`` [n] count."""

    x: Tensor
    y: Tensor
    values: Tensor
    used: Tensor

    def in_use(self) -> Tensor:
        """Return bool [n, p], which marks the descriptors that count."""
        return torch.arange(self.x.shape[1], device=self.x.device) < self.used[:, None]

    def real(self) -> Tensor:
        """Return the descriptors in use, of all photos together, as [m, d]."""
        return self.values[self.in_use()]


@dataclass(frozen=True)
class BagOfWords:
    """A local descriptor, the size of its codebook, and the number of levels in its spatial pyramid."""

    describe: Callable[[Pictures], Descriptors]
    words: int
    levels: int

    def pool(self, pictures: Pictures, regions: Regions, codebook: Tensor) -> Tensor:
        """Return each region's spatial pyramid of visual words."""
        x, y, values, used = descriptors = self.describe(pictures)
        word = nearest_centres(values.flatten(0, 1), codebook, pictures.fused, descriptors.in_use().flatten())
        points = Points(x, y, word.view(x.shape), torch.ones(x.shape, device=x.device), used)
        return pyramids(points, regions, self.levels, self.words, pictures.fused)
