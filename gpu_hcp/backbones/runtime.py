"""What runs a backbone: pixels or texts in, embeddings out."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpu_hcp.core.arrays import Array


class Embeddings(NamedTuple):
    """float32, of length 1, on the runtime's device."""

    whole: Array
    """[n, d]."""
    patches: Array | None
    """[n, grid², d], row by row: what the pooling head makes of each patch alone. None if the spec has no grid."""


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """``torch`` or ``openvino``."""

    @property
    def dtype(self) -> str:
        """Of most of its arithmetic."""

    def encode_image(self, pixels: Array) -> Embeddings:
        """From uint8 [n, side, side, 3]. An array gives arrays, and a tensor tensors."""

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """float32 [n, d] of length 1. A text is cut at the tower's limit, 64 tokens for SigLIP."""


def resized_positions(table: np.ndarray, grid: int) -> np.ndarray:
    """A table [g², c] of patch positions as [grid², c]. The nearest ones tag better than interpolated ones."""
    old = round(len(table) ** 0.5)
    nearest = (2 * np.arange(grid) + 1) * old // (2 * grid)
    return table[(old * nearest[:, None] + nearest).ravel()]
