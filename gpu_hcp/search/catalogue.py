"""The live rows of one generation in memory, in the order of their names, which is how ties are broken."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gpu_hcp.core.transport import Signatures
from gpu_hcp.core.transport.signatures import signatures_of_best
from gpu_hcp.index.shard import KEPT_SCORES, Place, Shard, read_embeddings
from gpu_hcp.search.distances import cosine_distances


class Catalogue:
    """Embeddings are not kept: each search by them streams their files."""

    def __init__(self, shards: Iterable[Shard], concepts: int) -> None:
        self._shards = [shard for shard in shards if len(shard.live_images)]
        self.width = min(KEPT_SCORES, concepts)
        """How many of its best scores every row has."""
        names = [name for shard in self._shards for name in shard.images(shard.live_images)]
        self._order = np.array(sorted(range(len(names)), key=names.__getitem__), np.intp)
        self._starts = np.cumsum([0, *(len(shard.live_images) for shard in self._shards)])
        # For each shard, its live rows' positions in the catalogue.
        self._positions = np.split(np.argsort(self._order), self._starts[1:])[:-1]
        self._embeddings_checked = False

    def __len__(self) -> int:
        return len(self._order)

    @cached_property
    def signatures(self) -> Signatures:
        ids, mass = (
            np.zeros((len(self), KEPT_SCORES), np.int32),
            np.zeros((len(self), KEPT_SCORES), np.float32),
        )
        for shard, positions in zip(self._shards, self._positions, strict=True):
            part = signatures_of_best(*shard.best(shard.live_images, self.width))
            ids[positions], mass[positions] = part.ids, part.mass
        return Signatures(ids, mass)

    @cached_property
    def embedded(self) -> np.ndarray:
        """bool [rows]."""
        return self._joined(np.full(len(s.live_images), s.entry.embeddings is not None) for s in self._shards)

    @cached_property
    def floors(self) -> np.ndarray:
        """float32 [rows]: no score that is left out of a row is higher."""
        return self._joined(shard.best(shard.live_images, self.width)[1][:, -1] for shard in self._shards)

    def scores_for(self, concept: int) -> np.ndarray:
        """float32 [rows]; -1 where the score is not stored."""
        return self._joined(shard.scores_for(concept)[shard.live_images] for shard in self._shards)

    def cosine_distances(self, queries: np.ndarray, device: str) -> np.ndarray:
        """float32 [queries, rows]; 2 for a row with no embedding."""
        distances = np.full((len(queries), len(self)), 2, np.float32)
        for shard, positions in zip(self._shards, self._positions, strict=True):
            if shard.entry.embeddings is not None:
                embeddings = read_embeddings(shard.folder, shard.entry, checked=not self._embeddings_checked)
                distances[:, positions] = cosine_distances(queries, embeddings, device)[:, shard.live_images]
        self._embeddings_checked = True
        return distances

    def describe(self, positions: np.ndarray) -> tuple[list[Place], np.ndarray, np.ndarray]:
        """The rows' places, and their best concepts and scores [rows, width]."""
        numbers = self._order[positions]
        owners = np.searchsorted(self._starts, numbers, side="right") - 1
        places: dict[int, Place] = {}
        concepts, scores = (np.empty((len(numbers), self.width), kind) for kind in (np.intp, np.float32))
        for owner in np.unique(owners):
            own, shard = np.flatnonzero(owners == owner), self._shards[owner]
            rows = shard.live_images[numbers[own] - self._starts[owner]]
            places.update(zip(own.tolist(), shard.places(rows), strict=True))
            concepts[own], scores[own] = shard.best(rows, self.width)
        return [places[at] for at in range(len(numbers))], concepts, scores

    def _joined(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(parts))[self._order]
