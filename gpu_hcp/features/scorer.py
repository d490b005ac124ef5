"""What every scorer is, and what it learns from."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Extractor, Features
from gpu_hcp.labels import Vocabulary


class Boxes(NamedTuple):
    """The labelled boxes: features [b, d], and int64 [b] each one's picture and concept."""

    values: Tensor
    owner: Tensor
    concept: Tensor


@dataclass(frozen=True)
class Examples:
    """Training pictures on one device. A concept may have no picture, and a picture no concept or box."""

    concepts: list[str]
    features: Features
    truth: Tensor
    """bool [n, V]."""
    boxes: Boxes
    extractor: Extractor | None
    """None for ready-made blobs, whose one slot holds 1 for each blob in the picture."""
    names: object = None
    """What scores the concepts by their names, once a scorer has had them read."""
    unsure: Tensor | None = None
    """bool [n, V]: the pairs that are neither true nor absent, if there are any."""

    @property
    def absent(self) -> Tensor:
        return ~(self.truth if self.unsure is None else self.truth | self.unsure)

    @classmethod
    def without_boxes(
        cls, concepts: list[str], features: Features, truth: Tensor, extractor: Extractor | None
    ) -> "Examples":
        none = torch.zeros(0, dtype=torch.int64, device=truth.device)
        return cls(concepts, features, truth, Boxes(features.whole[:0], none, none), extractor)

    @classmethod
    def without_photos(cls, concepts: list[str], extractor: Extractor, device: str) -> "Examples":
        truth = torch.zeros(0, len(concepts), dtype=torch.bool, device=device)
        return cls.without_boxes(concepts, Features.of_whole(truth[:, :1].float()), truth, extractor)

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, pictures: Tensor) -> "Examples":
        """``pictures`` is int64, with no repeats."""
        pictures = pictures.to(self.truth.device)
        number = pictures.new_full((len(self),), -1)
        number[pictures] = torch.arange(len(pictures), device=pictures.device)
        owner = number[self.boxes.owner]
        boxes = Boxes(*(part[owner >= 0] for part in self.boxes._replace(owner=owner)))
        unsure = None if self.unsure is None else self.unsure[pictures]
        return replace(self, features=self.features[pictures], truth=self.truth[pictures], boxes=boxes, unsure=unsure)


class Options(NamedTuple):
    seed: int = 0
    levels: bool = True
    """Apriori's level-sensitive matching."""
    vocabulary: Vocabulary | None = None
    """The concepts with their kinds and synonyms, for a scorer that reads names."""
    progress: bool = False


class Scorer(Protocol):
    """Judges each concept in each picture. The state is the same on any device."""

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        """Training calls it up to six times, on subsets, to get held-out scores."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self: ...

    def state(self) -> Tree: ...

    def score(self, features: Features) -> Tensor:
        """float32 [n, V] in [0, 1]. A picture's scores do not depend on the others in its batch."""


@dataclass(frozen=True, eq=False)
class TensorFields:
    """The stored form of a scorer that is a dataclass of tensors."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(**{name: torch.from_numpy(array).to(device) for name, array in tree.items()})

    def state(self) -> Tree:
        return {name: tensor.cpu().numpy() for name, tensor in vars(self).items()}
