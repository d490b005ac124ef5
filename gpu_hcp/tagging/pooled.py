"""Backbone features for the papers' scorers: the mean patch token of each mean-shift region."""

from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.backbones.spec import ModelSpec
from gpu_hcp.backbones.torch_runtime import TorchRuntime
from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.core.kernels import device_for_stage
from gpu_hcp.core.stages import Stage
from gpu_hcp.features.extractor import Features, Sample
from gpu_hcp.features.pca import principal_axes
from gpu_hcp.features.regions.meanshift import salient_regions
from gpu_hcp.features.regions.pictures import Pictures, Regions
from gpu_hcp_kernels.planes import SIDE

PROJECTION_PHOTOS = 200
AXES = 256


class PooledTokens:
    """A feature extractor that pools a backbone's patch tokens over regions, and projects them by PCA.

    The network loads when it is first needed.
    """

    side = SIDE

    def __init__(self, spec: ModelSpec, projection: list[Tensor], device: str) -> None:
        self.spec, self._projection, self._device = spec, projection, device

    @classmethod
    def fit(cls, spec: ModelSpec, sample: Sample, device: str, seed: int) -> Self:
        """Fit the projection to the regions of a sample of photos."""
        fitted, rows = cls(spec, [], device), []
        for pictures in sample(SIDE, PROJECTION_PHOTOS):
            regions, used = salient_regions(pictures)
            rows.append(fitted._pooled(pictures, regions)[used.flatten()])
        fitted._projection = list(principal_axes(torch.cat(rows), AXES, torch.Generator().manual_seed(seed)))
        return fitted

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(ModelSpec.from_state(tree), [torch.from_numpy(tree[n]).to(device) for n in ("mean", "axes")], device)

    def state(self) -> Tree:
        mean, axes = (part.cpu().numpy() for part in self._projection)
        return self.spec.state() | {"regional": True, "mean": mean, "axes": axes}

    @cached_property
    def runtime(self) -> TorchRuntime:
        return TorchRuntime(self.spec, device_for_stage(Stage.BACKBONES, self._device))

    def extract(self, pictures: Pictures, marked: Regions | None = None) -> tuple[Features, Tensor]:
        """Return the features of the photos' salient regions, and those of the ``marked`` boxes [b, axes]."""
        regions, used = salient_regions(pictures)
        mean, axes = self._projection
        pooled = self._pooled(pictures, regions if marked is None else regions + marked)
        values = F.normalize((pooled - mean) @ axes)
        return Features(values[: used.numel()].unflatten(0, used.shape), used), values[used.numel() :]

    def _pooled(self, pictures: Pictures, regions: Regions) -> Tensor:
        """Return the mean [r, c] of the tokens that each box touches, at unit length, using an integral image."""
        tokens = self.runtime.tokens(pictures.pixels)
        grid = tokens.shape[1]
        sums = F.pad(tokens.float(), (0, 0, 1, 0, 1, 0)).cumsum_(1).cumsum_(2)
        left, top = (regions.boxes[:, :2] * grid // SIDE).unbind(1)
        right, bottom = ((regions.boxes[:, 2:] * grid + SIDE - 1) // SIDE).unbind(1)
        above, through = (sums[regions.owner, y, right] - sums[regions.owner, y, left] for y in (top, bottom))
        return F.normalize(through - above)
