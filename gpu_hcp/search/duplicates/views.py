"""Makes the sketches of photos' central parts, so that a padded or cropped photo can be matched with a whole one."""

from itertools import product
from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers.sketch import DCT_SIZE, FREQUENCY, cosines, dct_coefficients, midpoints
from gpu_hcp.core.arrays import in_parts

CROP = 0.08
"""The fraction that is cut from each side of every photo, for copies that are cropped."""
PADDINGS = 0.0, 0.09, 0.13, 0.17, 0.21
"""The fractions that are cut from two opposite sides, if those look flat. A square pads 16:9 by 0.22."""
FLAT = 0.6
"""An edge looks flat if it varies less than this fraction of what the middle of the photo does."""
_KEPT = np.flatnonzero(FREQUENCY < DCT_SIZE)[1:]
_DETAIL, _COLOUR = slice(2, 2 + len(_KEPT)), slice(2 + len(_KEPT), None)
_AT_ONCE = 1 << 14


class Views(NamedTuple):
    """Central parts of photos."""

    owners: np.ndarray
    """int [v]: the photo that each is a part of."""
    cuts: np.ndarray
    """float [v, 2]: the fraction of the photo that is cut from the left and the right, and from the top and bottom."""
    sketches: np.ndarray


def views_of(sketches: np.ndarray) -> Views:
    """Return one slightly cropped view of each photo, and more of those that may be padded."""
    is_flat = in_parts(lambda part: _flat_edges(sketches[part]), sketches, _AT_ONCE)
    chosen: dict[tuple[float, float], np.ndarray] = {(CROP, CROP): np.arange(len(sketches))}
    for cut in product(PADDINGS, PADDINGS):
        if any(cut):
            chosen[cut] = np.flatnonzero(is_flat[:, np.array(cut) > 0].all(1))
    parts = [
        _cropped(sketches[owners[start : start + _AT_ONCE]], cut)
        for cut, owners in chosen.items()
        for start in range(0, len(owners), _AT_ONCE)
    ]
    cuts = np.repeat(np.array(list(chosen), np.float32), list(map(len, chosen.values())), 0)
    return Views(np.concatenate(list(chosen.values())), cuts, np.concatenate(parts))


def made_comparable(first: np.ndarray, second: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the sketches ``first`` and then ``second``, each [p, bytes], with only what both of a pair can know.

    One of each pair is a view with those ``cuts``. It lacks the highest frequencies, and its colours are not known.
    """
    down, across = np.divmod(_KEPT, DCT_SIZE)
    scales = 1 - 2 * cuts
    is_known = np.hypot(across / scales[:, :1], down / scales[:, 1:]) < DCT_SIZE - 1
    both = np.stack([first, second])
    both[:, :, _DETAIL] = np.where(is_known, both[:, :, _DETAIL], 128)
    both[0, :, _COLOUR] = both[1, :, _COLOUR]
    return both.reshape(-1, both.shape[2])


def _flat_edges(sketches: np.ndarray) -> np.ndarray:
    """Return bool [n, 2]: whether both the left and the right edge look flat, and whether the top and bottom do."""
    brightness, places = dct_coefficients(sketches).brightness, cosines(np.array([0, 1, 0.3, 0.4, 0.5, 0.6, 0.7]))
    variation = np.stack([np.linalg.norm(each[:, 1:] @ places, axis=1) for each in (brightness, brightness.mT)], 1)
    return variation[..., :2].max(2) < FLAT * variation[..., 2:].mean(2)


def _cropped(sketches: np.ndarray, cut: tuple[float, float]) -> np.ndarray:
    """Return the sketches that the photos would have with the fractions ``cut`` taken from their sides."""
    places = midpoints(48)
    # A sketch leaves out a margin, which shrinks with the photo, so it loses the same fraction.
    across, down = (cosines(places) @ cosines(each + (1 - 2 * each) * places).T / len(places) for each in cut)
    detail = (down @ dct_coefficients(sketches).brightness @ across.T * FREQUENCY).reshape(len(sketches), -1)[:, _KEPT]
    step = (np.abs(detail).max(1, keepdims=True) / 127 + 1e-4).astype("<f2")
    levels = (detail / step + 128).round().clip(0, 255).astype(np.uint8)
    return np.concatenate([step.view(np.uint8), levels, sketches[:, _COLOUR]], 1)
