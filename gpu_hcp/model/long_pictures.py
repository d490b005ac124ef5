"""Combines the results for the windows of a very long picture into those of one photo."""

from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, cast, unit


class LongPicture(NamedTuple):
    """A picture whose windows are some of the rows of a batch."""

    windows: slice
    is_tall: bool


def long_pictures(window_counts: list[int], are_tall: np.ndarray) -> list[LongPicture]:
    """Describe pictures whose windows follow each other in a batch."""
    each = zip(window_counts, np.cumsum(window_counts).tolist(), are_tall.tolist(), strict=True)
    return [LongPicture(slice(end - count, end), is_tall) for count, end, is_tall in each]


def mean_embedding(embeddings: Array) -> Array:
    """Return float16 [1, d], of unit length, from the windows' embeddings [k, d]."""
    return cast(unit(cast(embeddings, "float32").mean(0)[None]), "float16")


def pooled_patches(patches: Array, is_tall: bool) -> Array:
    """Turn the windows' patch embeddings [k, grid², d] into one grid over the whole picture, [1, grid², d].

    The windows are laid end to end, and each run of k patches along the picture is averaged. Boxes and patch codes
    then need not know that there were windows.
    """
    count, grid, width = len(patches), round(np.sqrt(patches.shape[1])), patches.shape[2]
    grids = cast(patches, "float32").reshape(count, grid, grid, width)
    pooled = (grids if is_tall else grids.swapaxes(1, 2)).reshape(grid, count, grid, width).mean(1)
    return unit((pooled if is_tall else pooled.swapaxes(0, 1)).reshape(grid**2, width))[None]
