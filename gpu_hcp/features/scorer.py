"""The interface of a scorer, and the training examples that it is fitted to. V is the number of concepts."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.features.extractor import Extractor, Features
from gpu_hcp.labels import Vocabulary


class Boxes(NamedTuple):
    """The labelled boxes: their features [b, d], and the index of each one's photo and concept, int64 [b]."""

    values: Tensor
    owner: Tensor
    concept: Tensor


@dataclass(frozen=True)
class Examples:
    """Labelled training photos on one device. A concept may have no photo, and a photo no concept or box."""

    concepts: list[str]
    features: Features
    truth: Tensor
    """bool [n, V]: which concepts each photo is labelled with."""
    boxes: Boxes
    extractor: Extractor | None
    """None for the ready-made blobs of an ARFF file, whose single slot holds 1 for each blob in the photo."""
    names: object = None
    """The zero-shot scorer of the concepts' names, or a projection that wraps it, once the names have been encoded."""
    unsure: Tensor | None = None
    """bool [n, V]: the (photo, concept) pairs that count as neither positive nor negative, if there are any."""

    @property
    def absent(self) -> Tensor:
        """bool [n, V]: the (photo, concept) pairs that count as negative."""
        return ~(self.truth if self.unsure is None else self.truth | self.unsure)

    @classmethod
    def without_boxes(
        cls, concepts: list[str], features: Features, truth: Tensor, extractor: Extractor | None
    ) -> "Examples":
        none = torch.zeros(0, dtype=torch.int64, device=truth.device)
        return cls(concepts, features, truth, Boxes(features.whole[:0], none, none), extractor)

    @classmethod
    def without_photos(cls, concepts: list[str], extractor: Extractor, device: str) -> "Examples":
        """Return an empty training set, for a scorer that needs only the concepts' names."""
        truth = torch.zeros(0, len(concepts), dtype=torch.bool, device=device)
        return cls.without_boxes(concepts, Features.of_whole(truth[:, :1].float()), truth, extractor)

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, pictures: Tensor) -> "Examples":
        """Select photos, with their boxes, by int64 indices that do not repeat."""
        pictures = pictures.to(self.truth.device)
        new_index = pictures.new_full((len(self),), -1)
        new_index[pictures] = torch.arange(len(pictures), device=pictures.device)
        owner = new_index[self.boxes.owner]
        boxes = Boxes(*(part[owner >= 0] for part in self.boxes._replace(owner=owner)))
        unsure = None if self.unsure is None else self.unsure[pictures]
        return replace(self, features=self.features[pictures], truth=self.truth[pictures], boxes=boxes, unsure=unsure)


class Options(NamedTuple):
    """The settings that ``Scorer.fit`` takes."""

    seed: int = 0
    levels: bool = True
    """Whether Apriori uses level-sensitive matching, in which a larger blobset always outranks a smaller one."""
    vocabulary: Vocabulary | None = None
    """The concepts with their narrower concepts and synonyms, for a scorer that encodes their names."""
    progress: bool = False


class Scorer(Protocol):
    """Scores every concept in every photo. Its saved state does not depend on the device."""

    @classmethod
    def fit(cls, examples: Examples, options: Options) -> Self:
        """Fit a scorer to the examples. Training calls this up to six times, on subsets, to get held-out scores."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self: ...

    def state(self) -> Tree: ...

    def score(self, features: Features) -> Tensor:
        """Return float32 scores [n, V] in [0, 1]. A photo's scores do not depend on the others in its batch."""


@dataclass(frozen=True, eq=False)
class TensorFields:
    """A base class that saves and loads a scorer whose dataclass fields are all tensors."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self:
        return cls(**{name: torch.from_numpy(array).to(device) for name, array in tree.items()})

    def state(self) -> Tree:
        return {name: tensor.cpu().numpy() for name, tensor in vars(self).items()}
