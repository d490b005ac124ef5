"""What every feature extractor is, and what it gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.regions.pictures import Pictures, Regions

Sample = Callable[[int, int], Iterator[Pictures]]
"""``sample(side, count)`` yields up to ``count`` training photos in batches, the same ones on every call."""


@dataclass(frozen=True)
class Features:
    """The regions of some pictures. Each has the same number of slots, and slot 0 is the whole picture."""

    values: Tensor
    """float32 [n, slots, d]. Finite in unused slots too."""
    used: Tensor
    """bool [n, slots]."""

    @classmethod
    def of_whole(cls, values: Tensor) -> "Features":
        """``values`` [n, d] as pictures with no other region."""
        return cls(values[:, None], torch.ones_like(values[:, :1], dtype=torch.bool))

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        return cls(torch.cat([part.values for part in parts]), torch.cat([part.used for part in parts]))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, pictures: Tensor | slice) -> "Features":
        return Features(self.values[pictures], self.used[pictures])

    @property
    def whole(self) -> Tensor:
        return self.values[:, 0]


class Extractor(Protocol):
    """Turns pictures into features on one device. The state is the same on any device."""

    @property
    def side(self) -> int:
        """Photos are squashed to this many pixels a side."""

    @classmethod
    def fit(cls, name: str, sample: Sample, regional: bool, device: str, seed: int) -> Self:
        """``name`` is the value of ``--features``. Unless ``regional``, only slot 0 is wanted."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self: ...

    def state(self) -> Tree: ...

    def extract(self, pictures: Pictures, marked: Regions | None = None) -> tuple[Features, Tensor]:
        """The pictures' features, and those [b, d] of the boxes that training labels have ``marked``."""


@runtime_checkable
class Embedder(Protocol):
    """An extractor whose slot 0 is a pretrained embedding of length 1, which an index can keep."""

    @property
    def space(self) -> str:
        """Names the weights. Embeddings compare only within one space."""

    @property
    def reads_text(self) -> bool: ...

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """float32 [n, d], of length 1. A UsageError if the backbone does not read text."""
