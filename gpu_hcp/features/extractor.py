"""What every feature extractor is, and what it gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from gpu_hcp.core.arrays import Array, library
from gpu_hcp.core.hdf5 import Tree

if TYPE_CHECKING:
    from gpu_hcp.features.regions.pictures import Pictures, Regions

Sample = Callable[[int, int], Iterator["Pictures"]]
"""``sample(side, count)`` yields up to ``count`` training photos in batches, the same ones on every call."""


@dataclass(frozen=True)
class Features:
    """The regions of some pictures. Each has the same number of slots, and slot 0 is the whole picture.

    They are tensors, except that a backbone's are NumPy arrays while a CPU tags.
    """

    values: Array
    """float32 [n, slots, d]. Finite in unused slots too."""
    used: Array
    """bool [n, slots]."""
    codes: Array | None = None
    """uint8 [n, bytes]: a backbone's cells, as an index keeps them."""
    patches: Array | None = None
    """float32 [n, C, d]: the same in full, while the pictures are at hand."""
    named: Array | None = None
    """float32 [n, e, V]: the evidence for the concepts' names, which training works out once."""

    @classmethod
    def of_whole(cls, values: Array, codes: Array | None = None, patches: Array | None = None) -> "Features":
        """``values`` [n, d] as pictures with no other slot."""
        return cls(values[:, None], library(values).ones_like(values[:, :1], dtype=bool), codes, patches)

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if each[0] is None else library(each[0]).concatenate(each) for each in columns))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, pictures: Array | slice) -> "Features":
        return Features(*(None if part is None else part[pictures] for part in vars(self).values()))

    @property
    def whole(self) -> Array:
        return self.values[:, 0]


class Extractor(Protocol):
    """Turns pictures into features on one device. The state is the same on any device."""

    @property
    def side(self) -> int:
        """Photos are squashed to this many pixels a side."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self: ...

    def state(self) -> Tree: ...

    def extract(self, pictures: "Pictures", marked: "Regions | None" = None) -> tuple[Features, Array]:
        """The pictures' features, and those [b, d] of the boxes that training labels have ``marked``."""


class Scoring(Protocol):
    """What the pipeline needs of a scorer."""

    def score(self, features: Features) -> Array:
        """Return float32 [n, V] in [0, 1]. A picture's scores do not depend on the others in its batch."""


class PatchScorer(Scoring, Protocol):
    """A scorer that can also say where in a photo a concept shows."""

    def heat(self, patches: tuple[Array, Array, Array], concepts: list[int]) -> Array:
        """Return [len(concepts), C]: the evidence for each concept in each of one photo's decoded cells."""
