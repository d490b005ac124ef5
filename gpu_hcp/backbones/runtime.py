"""The interface of a runtime, which runs a backbone to turn pixels or texts into embeddings."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpu_hcp.core.arrays import Array


class Embeddings(NamedTuple):
    """L2-normalised float32 embeddings of a batch of images."""

    whole: Array
    """[n, d]: the embedding of each whole image."""
    patches: Array | None
    """[n, grid², d], in row-major order: the pooling head's output for each patch alone. None if there is no grid."""


class Runtime(Protocol):
    """Encodes images and texts with one backbone."""

    @property
    def name(self) -> str:
        """The library that runs it: ``torch`` or ``openvino``."""

    @property
    def dtype(self) -> str:
        """The type in which most of its arithmetic is done."""

    def encode_image(self, pixels: Array) -> Embeddings:
        """Encode uint8 [n, side, side, 3]. A NumPy array gives arrays, and a tensor gives tensors on its device."""

    def encode_text(self, texts: Sequence[str]) -> np.ndarray:
        """Return L2-normalised float32 [n, d]. Texts are truncated to the tower's limit, 64 tokens for SigLIP."""


def resized_positions(table: np.ndarray, grid: int) -> np.ndarray:
    """Resize position embeddings [g², c] to [grid², c]. Nearest neighbours tag better than interpolation does."""
    old = round(len(table) ** 0.5)
    nearest = (2 * np.arange(grid) + 1) * old // (2 * grid)
    return table[(old * nearest[:, None] + nearest).ravel()]
