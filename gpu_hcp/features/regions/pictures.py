"""The two inputs of every image operation: a batch of resized photos, and boxes within them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from gpu_hcp.core.kernels import device_for_stage, has_cupy
from gpu_hcp.core.stages import IMAGE_KERNELS
from gpu_hcp.core.thread_budget import limit_torch_to_quota

T = TypeVar("T")


@dataclass(eq=False)
class Pictures:
    """A batch of photos on one device, resized to an extractor's working size.

    If ``fused`` is true, the compiled kernels are used. Otherwise their reference implementations are, which consist of
    torch operations and run on any device.
    """

    pixels: Tensor
    """uint8 [n, side, side, 3], RGB."""
    fused: bool
    _cache: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @classmethod
    def on(cls, device: str, pixels: Any) -> "Pictures":
        """Move uint8 ``pixels`` [n, side, side, 3] to a device, and choose the implementation to use there."""
        limit_torch_to_quota()
        # A GPU without CuPy runs the reference implementations, unless one has failed its self-check there.
        fused = has_cupy() or any(device_for_stage(stage, device) == "cpu" for stage in IMAGE_KERNELS.values())
        return cls(torch.as_tensor(pixels).to(device).contiguous(), fused)

    def __len__(self) -> int:
        return len(self.pixels)

    def shared(self, compute: Callable[["Pictures"], T]) -> T:
        """Return ``compute(self)``, cached so that all the features that need it share one result."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]


@dataclass(frozen=True)
class Regions:
    """The boxes of all photos in a batch, as one flat list."""

    boxes: Tensor
    """int64 [r, 4]: left, top, right and bottom in the resized photo's pixels. The last two are exclusive.

    The kernels rely on 0 <= left < right <= side, and likewise for top and bottom.
    """
    owner: Tensor
    """int64 [r]: the index of the photo that each box lies in."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __add__(self, other: "Regions") -> "Regions":
        return Regions(torch.cat([self.boxes, other.boxes]), torch.cat([self.owner, other.owner]))
