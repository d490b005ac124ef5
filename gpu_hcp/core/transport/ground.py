"""The ground distance between concepts, computed a few rows at a time. The matrix for 20,000 concepts takes 1.6 GB."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError

DENSE_CONCEPTS = 2048
"""The largest vocabulary for which a matrix of all pairs of concepts is kept."""
_SAMPLED_ROWS = 64
_ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Ground:
    """A ground distance over a vocabulary of V ``concepts``."""

    concepts: int
    rows: Callable[[np.ndarray], np.ndarray]
    """A function from concept ids [k] to their distances [k, V]."""

    @classmethod
    def of(cls, distances: "Self | ArrayLike") -> Self:
        """Wrap a square matrix. A ``Ground`` is returned as it is."""
        if isinstance(distances, cls):
            return distances
        matrix = np.asarray(distances)
        if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
            raise InputError(f"ground must be square, not {list(matrix.shape)}")
        return cls(len(matrix), matrix.__getitem__)

    @classmethod
    def flat(cls, concepts: int) -> Self:
        """Return the distance that is 1 between any two concepts. The earth mover's distance is then half of L1."""
        return cls(concepts, lambda chosen: (chosen[:, None] != np.arange(concepts)).astype(np.float32))

    @classmethod
    def scaled(cls, concepts: int, metric: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return ``metric`` in float32, scaled to mean 1 between different concepts.

        Above ``DENSE_CONCEPTS``, the mean is estimated from a sample of rows.
        """
        dense = concepts <= DENSE_CONCEPTS
        sample = metric(np.linspace(0, concepts - 1, concepts if dense else _SAMPLED_ROWS).round().astype(int))
        mean = sample.sum() / max(1, sample.size - len(sample)) or 1
        if dense:
            return cls.of((sample / mean).astype(np.float32))
        return cls(concepts, lambda chosen: (metric(chosen) / mean).astype(np.float32))

    def matrix(self) -> np.ndarray:
        """Return the whole matrix, float32 [V, V]."""
        whole = np.empty((self.concepts, self.concepts), np.float32)
        for start in range(0, self.concepts, _ROWS_AT_ONCE):
            whole[start : start + _ROWS_AT_ONCE] = self.rows(np.arange(self.concepts)[start : start + _ROWS_AT_ONCE])
        return whole
