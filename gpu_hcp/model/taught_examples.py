"""The examples that a concept was taught with, as a model stores them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_hcp.core.hdf5 import Tree
from gpu_hcp.model.tags import RULED_OUT
from gpu_hcp.tagging.concept_head import PhotoEmbeddings

HASH = "V16"


@dataclass(frozen=True, eq=False)
class TaughtExamples:
    """One concept's examples, identified by their content hashes and sorted by them."""

    hashes: np.ndarray
    """``HASH`` [n]."""
    yes: np.ndarray
    """bool [n]."""
    seen: PhotoEmbeddings
    """The embeddings and patch codes.

    An embedding is all zeros if the photo was unavailable to the current backbone.
    """
    pictures: list[bytes]
    """A JPEG thumbnail of each photo, to encode again if the backbone changes. Empty if the photo was unreadable."""

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        pictures = [part.tobytes() for part in np.split(tree["pictures"], tree["picture_ends"])[:-1]]
        return cls(
            as_hashes(tree["hashes"]), tree["yes"], PhotoEmbeddings(tree["embeddings"], tree.get("codes")), pictures
        )

    def state(self) -> Tree:
        return {
            "hashes": self.hashes.view(np.uint8).reshape(len(self), -1),
            "yes": self.yes,
            **{name: part for name, part in self.seen._asdict().items() if part is not None},
            "pictures": np.frombuffer(b"".join(self.pictures), np.uint8),
            "picture_ends": np.cumsum(list(map(len, self.pictures))),
        }

    def __len__(self) -> int:
        return len(self.yes)

    def only(self, rows: np.ndarray) -> "TaughtExamples":
        return TaughtExamples(
            self.hashes[rows], self.yes[rows], self.seen.only(rows), [self.pictures[row] for row in rows]
        )

    def without_pictures(self) -> "TaughtExamples":
        return replace(self, pictures=[b""] * len(self))

    def _rows_of(self, hashes: np.ndarray) -> np.ndarray:
        """Return the row of each of the content ``hashes``, uint8 [m, 16], or -1 if it is not an example."""
        queries, stored = (np.ascontiguousarray(array).view(">u8").reshape(-1, 2) for array in (hashes, self.hashes))
        rows = np.searchsorted(stored[:, 0], queries[:, 0]).clip(max=len(stored) - 1)
        return np.where((stored[rows] == queries).all(1), rows, -1)

    def enforced(self, scores: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """Return ``scores`` [m] with the user's answers in place for the examples, and for copies of their files."""
        rows = self._rows_of(hashes)
        return np.where(rows < 0, scores, self.verdicts[rows])

    @property
    def verdicts(self) -> np.ndarray:
        """float32 [n]: the score that each answer enforces."""
        return np.where(self.yes, np.float32(1), RULED_OUT)


def as_hashes(values: np.ndarray) -> np.ndarray:
    """View uint8 [n, 16] as ``HASH`` [n]."""
    return np.ascontiguousarray(values).view(HASH)[:, 0]
