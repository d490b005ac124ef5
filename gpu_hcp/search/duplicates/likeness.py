"""Decides from their pixels whether two photos come from one picture, however they were turned, padded or saved."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from gpu_hcp.search.duplicates.alignment import Box, align, grey_of, overlap, size_for

LEAST_CORRELATION = 0.8
"""The least correlation between two aligned pictures' fine detail."""
_SIDE, _EDGE = 256, 4
_TURNS = {4: Image.Transpose.TRANSPOSE, 1: Image.Transpose.FLIP_LEFT_RIGHT, 2: Image.Transpose.FLIP_TOP_BOTTOM}


def detail_correlation(first: Image.Image, second: Image.Image, orientation: int, guess: Box) -> float:
    """Return how well two pictures' fine detail agrees where they overlap, or 0 if they cannot be aligned.

    ``guess`` is roughly where the second lies in the first, once it is in the ``orientation`` of ``similar.oriented``.
    """
    first, second = (grey.resize(size_for(grey, 2 * _SIDE), reducing_gap=3) for grey in map(grey_of, (first, second)))
    for bit, turn in _TURNS.items():
        second = second.transpose(turn) if orientation & bit else second
    if (box := align(first, second, guess)) is None:
        return 0.0
    shared = np.multiply(first.size, box.clipped().extent), np.multiply(second.size, box.inverse().clipped().extent)
    size = np.minimum(*shared)
    width, height = np.maximum(size * min(1, _SIDE / np.sqrt(size.prod())), 4 * _EDGE).astype(int).tolist()
    parts = (np.asarray(part, np.float32) for part in overlap(first, second, box, (width, height)))
    a, b = ((gaussian_filter(part, 1) - gaussian_filter(part, 2))[_EDGE:-_EDGE, _EDGE:-_EDGE] for part in parts)
    # The square root keeps a few strong edges, such as a horizon or a frame, from deciding alone.
    a, b = (np.sign(detail) * np.sqrt(np.abs(detail)) for detail in (a, b))
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-6))
