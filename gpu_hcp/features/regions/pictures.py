"""The two things that every image stage takes: pictures, and regions of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from gpu_hcp.core.kernels import has_cupy, place_of
from gpu_hcp.core.stages import IMAGE_KERNELS
from gpu_hcp.core.thread_budget import hold_torch_to_quota

T = TypeVar("T")


@dataclass(eq=False)
class Pictures:
    """A batch of working images on one device.

    ``fused`` chooses the device's kernels over their twins in torch operations, which run on any device.
    """

    pixels: Tensor
    """uint8 [n, side, side, 3], RGB."""
    fused: bool
    _maps: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @classmethod
    def on(cls, device: str, pixels: Any) -> "Pictures":
        hold_torch_to_quota()
        # A card without CuPy runs the twins, unless one has failed its check there.
        fused = has_cupy() or any(place_of(stage, device) == "cpu" for stage in IMAGE_KERNELS.values())
        return cls(torch.as_tensor(pixels).to(device).contiguous(), fused)

    def __len__(self) -> int:
        return len(self.pixels)

    def shared(self, compute: Callable[["Pictures"], T]) -> T:
        """``compute(self)``, computed once for all the features that ask."""
        if compute not in self._maps:
            self._maps[compute] = compute(self)
        return self._maps[compute]


@dataclass(frozen=True)
class Regions:
    """The regions of a batch, flat."""

    boxes: Tensor
    """int64 [r, 4]: left, top, right, bottom in working pixels, the last two exclusive.

    The kernels rely on 0 <= left < right <= side, and likewise for top and bottom.
    """
    owner: Tensor
    """int64 [r]: the picture that each box lies in."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __add__(self, other: "Regions") -> "Regions":
        return Regions(torch.cat([self.boxes, other.boxes]), torch.cat([self.owner, other.owner]))
