"""Features from a pretrained network, in one forward pass a picture."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.axes import principal_axes
from gpu_hcp.methods.extractor import Features, Sample
from gpu_hcp.methods.regions.meanshift import salient_regions
from gpu_hcp.methods.regions.pictures import Pictures, Regions
from gpu_hcp.runtimes.checkpoint import Checkpoint
from gpu_hcp.runtimes.network import Network
from gpu_hcp_kernels.planes import SIDE

PROJECTION_PHOTOS = 200
AXES = 256


class Backbone:
    """Slot 0 is the network's embedding or, for a scorer of regions, all slots are pooled patch tokens.

    Pooled tokens are projected onto their principal axes. The network loads when it is first needed.
    """

    def __init__(self, tree: Tree, device: str) -> None:
        self._tree, self._device = tree, device
        self._checkpoint = Checkpoint(tree["name"], tree["revision"])
        self._pixel_mean, self._pixel_deviation = (
            255 * torch.tensor(tree[name], device=device)[:, None, None] for name in ("image_mean", "image_std")
        )
        self._projection = [torch.from_numpy(tree[n]).to(device) for n in ("mean", "axes") if n in tree]

    @classmethod
    def fit(cls, name: str, sample: Sample, regional: bool, device: str, seed: int) -> Self:
        checkpoint = Checkpoint.named(name)
        settings = checkpoint.settings("preprocessor_config.json")
        normalised = settings.get("do_normalize", True) and "image_mean" in settings
        tree = checkpoint._asdict() | {
            "input_side": _input_side(settings, checkpoint.name),
            "image_mean": settings["image_mean"] if normalised else [0.0] * 3,
            "image_std": settings["image_std"] if normalised else [1.0] * 3,
            "regional": regional,
            "reads_text": "text_config" in checkpoint.settings("config.json"),
        }
        fitted = cls(tree, device)
        if regional:
            rows = []
            for pictures in sample(SIDE, PROJECTION_PHOTOS):
                regions, used = salient_regions(pictures)
                rows.append(fitted._pooled(pictures, regions)[used.flatten()])
            fitted._projection = list(principal_axes(torch.cat(rows), AXES, torch.Generator().manual_seed(seed)))
            tree["mean"], tree["axes"] = (part.cpu().numpy() for part in fitted._projection)
        return fitted

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(tree, device)

    def state(self) -> Tree:
        return self._tree

    @property
    def side(self) -> int:
        return SIDE if self._tree["regional"] else self._tree["input_side"]

    @property
    def space(self) -> str:
        return self._checkpoint.space

    @property
    def reads_text(self) -> bool:
        return self._tree["reads_text"]

    @cached_property
    def network(self) -> Network:
        return Network(self._checkpoint, self._device)

    def extract(self, pictures: Pictures, marked: Regions | None = None) -> tuple[Features, Tensor]:
        if not self._tree["regional"]:
            embeddings, _ = self._see(pictures)
            return Features.of_whole(embeddings), embeddings[:0]
        regions, used = salient_regions(pictures)
        mean, axes = self._projection
        pooled = self._pooled(pictures, regions if marked is None else regions + marked)
        values = F.normalize((pooled - mean) @ axes)
        return Features(values[: used.numel()].unflatten(0, used.shape), used), values[used.numel() :]

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        return self.network.read(texts)

    def _see(self, pictures: Pictures) -> tuple[Tensor, Tensor]:
        values = (pictures.pixels.permute(0, 3, 1, 2) - self._pixel_mean) / self._pixel_deviation
        if self.side != self._tree["input_side"]:
            values = F.interpolate(values, self._tree["input_side"], mode="bilinear", antialias=True)
        return self.network.see(values)

    def _pooled(self, pictures: Pictures, regions: Regions) -> Tensor:
        """[r, c]: the mean of the tokens that each box touches, at length 1."""
        _, tokens = self._see(pictures)
        grid = tokens.shape[1]
        sums = F.pad(tokens.float(), (0, 0, 1, 0, 1, 0)).cumsum_(1).cumsum_(2)
        left, top = (regions.boxes[:, :2] * grid // SIDE).unbind(1)
        right, bottom = ((regions.boxes[:, 2:] * grid + SIDE - 1) // SIDE).unbind(1)
        near, far = (sums[regions.owner, y, right] - sums[regions.owner, y, left] for y in (top, bottom))
        return F.normalize(far - near)


def _input_side(settings: Tree, name: str) -> int:
    size = settings.get("crop_size") if settings.get("do_center_crop") else settings.get("size")
    side = size.get("height", size.get("shortest_edge")) if isinstance(size, dict) else size
    if not isinstance(side, int):
        raise InputError(f"{name} does not state a fixed picture size. Give a backbone that does")
    return side
