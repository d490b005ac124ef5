"""The photos that a concept was taught by, as a model keeps them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpu_hcp.io.storage import Tree
from gpu_hcp.methods.embedding.lessons import Seen
from gpu_hcp.model.choice import RULED_OUT

HASH = "V16"


@dataclass(frozen=True, eq=False)
class TaughtExamples:
    """A row for each example, which is known by its content, in the order of their hashes."""

    hashes: np.ndarray
    """``HASH`` [n]."""
    yes: np.ndarray
    """bool [n]."""
    seen: Seen
    """The embedding is all zeros for a photo that could not be had for the present backbone."""
    pictures: list[bytes]
    """A small JPEG of each photo, for when the backbone changes. It is empty if the photo could not be read."""

    @classmethod
    def from_state(cls, tree: Tree) -> Self:
        pictures = [part.tobytes() for part in np.split(tree["pictures"], tree["picture_ends"])[:-1]]
        return cls(as_hashes(tree["hashes"]), tree["yes"], Seen(tree["embeddings"], tree.get("codes")), pictures)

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

    def places_of(self, hashes: np.ndarray) -> np.ndarray:
        """For contents uint8 [m, 16]: each one's row here, or -1."""
        starts, own = (np.ascontiguousarray(each).view(">u8").reshape(-1, 2) for each in (hashes, self.hashes))
        at = np.searchsorted(own[:, 0], starts[:, 0]).clip(max=len(own) - 1)
        return np.where((own[at] == starts).all(1), at, -1)

    def enforced(self, scores: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """The user's word is final for the examples themselves, and for copies of their files."""
        at = self.places_of(hashes)
        return np.where(at < 0, scores, self.verdicts[at])

    @property
    def verdicts(self) -> np.ndarray:
        return np.where(self.yes, np.float32(1), RULED_OUT)


def as_hashes(values: np.ndarray) -> np.ndarray:
    """``HASH`` [n], from uint8 [n, 16]."""
    return np.ascontiguousarray(values).view(HASH)[:, 0]
