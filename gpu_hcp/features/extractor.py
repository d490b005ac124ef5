"""The interface of a feature extractor, the features that it returns, and the interfaces that score them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from gpu_hcp.core.arrays import Array, library
from gpu_hcp.core.hdf5 import Tree

if TYPE_CHECKING:
    from gpu_hcp.features.regions.pictures import Pictures, Regions

Sample = Callable[[int, int], Iterator["Pictures"]]
"""A source of training photos.

``sample(side, count)`` yields up to ``count`` photos of ``side`` x ``side`` pixels in batches, the same ones on every
call.
"""


@dataclass(frozen=True)
class Features:
    """The feature vectors of the regions of a batch of photos.

    Every photo has the same number of region slots, and slot 0 is the whole photo. The fields are tensors, except that
    a backbone's features are NumPy arrays when tagging runs on the CPU.
    """

    values: Array
    """float32 [n, slots, d]: a feature vector for each slot. Unused slots hold finite values too."""
    used: Array
    """bool [n, slots]: which slots hold a region."""
    codes: Array | None = None
    """uint8 [n, bytes]: a backbone's patch codes, the compressed patch embeddings that an index stores."""
    patches: Array | None = None
    """[n, C, d]: the uncompressed embeddings of the C patches, available only if computed from pixels."""
    named: Array | None = None
    """float32 [n, e, V]: the zero-shot evidence for the V concepts' names, which training computes only once."""

    @classmethod
    def of_whole(cls, values: Array, codes: Array | None = None, patches: Array | None = None) -> "Features":
        """Return the features of photos that have only the whole-photo slot, from ``values`` [n, d]."""
        return cls(values[:, None], library(values).ones_like(values[:, :1], dtype=bool), codes, patches)

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        """Concatenate the features of several batches."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(None if column[0] is None else library(column[0]).concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, pictures: Array | slice) -> "Features":
        return Features(*(None if part is None else part[pictures] for part in vars(self).values()))

    @property
    def whole(self) -> Array:
        """float32 [n, d]: the feature vector of each whole photo."""
        return self.values[:, 0]


class Extractor(Protocol):
    """Turns photos into features on one device. Its saved state does not depend on the device."""

    @property
    def side(self) -> int:
        """The width and height in pixels to which photos are resized, regardless of their aspect ratio."""

    @classmethod
    def from_state(cls, tree: Tree, device: str) -> Self: ...

    def state(self) -> Tree: ...

    def extract(self, pictures: "Pictures", marked: "Regions | None" = None) -> tuple[Features, Array]:
        """Return the photos' features, and the features [b, d] of the labelled training boxes in ``marked``."""


class Scoring(Protocol):
    """The part of a scorer that the inference pipeline needs."""

    def score(self, features: Features) -> Array:
        """Return float32 scores [n, V] in [0, 1]. A photo's scores do not depend on the others in its batch."""


class PatchScorer(Scoring, Protocol):
    """A scorer that can also localise a concept within a photo."""

    def heat(self, patches: tuple[Array, Array, Array], concepts: list[int]) -> Array:
        """Return heat maps [len(concepts), C]: each concept's evidence in each of one photo's decoded patches."""
