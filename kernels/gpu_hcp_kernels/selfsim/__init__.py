"""The correlation surfaces of Shechtman and Irani's self-similarity descriptor.

``differences(halves)`` takes float32 [n, HALF, HALF] grey images and returns [n, GRID, GRID, BINS + 1].
Each PATCH x PATCH tile is compared, by the sum of squared differences, with the tiles at the offsets
around it, with the image mirrored at its borders. Each log-polar bin keeps its smallest difference. The last
value is the largest difference one pixel away, which measures the tile's own contrast.

``similarities(surfaces)``, on the CPU only, turns those into the descriptors [n, GRID * GRID, BINS]: the exponential of
minus each bin's excess over the best bin, in units of the contrast or of NOISE, whichever is larger.
"""

import numpy as np

from gpu_hcp_kernels.planes import SIDE

HALF = SIDE // 2
PATCH = 5
GRID = HALF // PATCH
CORNER = 1  # The x and y of the first tile's top left pixel.
RINGS = (1.5, 4.5, 10.0, 20.0)
ANGLES = 10
BINS = ANGLES * (len(RINGS) - 1)
REACH = int(RINGS[-1])
NOISE = PATCH * PATCH * (3 / 255) ** 2
"""The sum of squared differences between two tiles that noise of three grey levels would explain."""
LEAST_EXPONENT = -20


def _offsets() -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets (dy, dx) as [m, 2], sorted by bin, and the boundaries of their BINS + 1 groups."""
    dy, dx = np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1].reshape(2, -1)
    ring = np.searchsorted(RINGS, np.hypot(dy, dx)) - 1
    sector = np.floor(np.arctan2(dy, dx) / (2 * np.pi) * ANGLES + 0.5 + 1e-9).astype(int) % ANGLES
    group = np.where(ring < 0, BINS, ring * ANGLES + sector)
    # Beyond the first ring every second offset is enough, because tiles one pixel apart differ little.
    used = (ring < len(RINGS) - 1) & ((dy != 0) | (dx != 0)) & ((ring < 1) | ((dy % 2 == 0) & (dx % 2 == 0)))
    order = np.flatnonzero(used)[np.argsort(group[used], kind="stable")]
    return np.stack([dy[order], dx[order]], 1), np.searchsorted(group[order], np.arange(BINS + 2))


OFFSETS, GROUPS = _offsets()
