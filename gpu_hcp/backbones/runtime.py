"""The interface of a runtime, which runs a backbone to turn pixels or texts into embeddings."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpu_hcp.core.arrays import Array


class Embeddings(NamedTuple):
    """L2-normalised embeddings of a batch of images."""

    whole: Array
    """float32 [n, d]: the embedding of each whole image."""
    patches: Array | None
    """[n, grid², d], in row-major order: the pooling head's output for each patch alone. None if there is no grid.

    They are float32, except that a GPU leaves them in the type that it computes in.
    """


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
        """Return L2-normalised float32 [n, d]. Each text must fit."""

    def fits(self, text: str) -> bool:
        """Return whether a text is within the text tower's limit, which is 64 tokens for SigLIP."""
