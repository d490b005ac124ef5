"""Groups photos that look alike, also when one of them is mirrored or turned."""

import numpy as np
from tqdm import tqdm

from gpu_hcp.methods.sketches import COLOUR_WAVES, FREQUENCY, WAVES
from gpu_hcp.search.duplicates.candidates import LEAST_COSINE, connected_sets
from gpu_hcp.search.duplicates.comparing import distances, outlines
from gpu_hcp.search.duplicates.forest import near_pairs

ORIENTATIONS = 8
"""The bits of an orientation's number: 1 mirrors left and right, 2 top and bottom, and 4 swaps the axes."""


def similar_groups(sketches: np.ndarray, pairs: np.ndarray, limit: float, bar: tqdm) -> list[list[int]]:
    """Return groups of sketches in which each is within ``limit`` of the first, so that a chain is no group.

    ``pairs`` [p, 2] are those that are known to be near each other as they are.
    """
    count, points, links = len(sketches), outlines(sketches), [pairs]
    bar.total = ORIENTATIONS - 1
    for orientation in range(1, ORIENTATIONS):
        both = np.concatenate([points, outlines(oriented(sketches, orientation))])
        found = near_pairs(both, np.arange(2 * count) >= count, LEAST_COSINE)
        found = found[(found[:, 0] < count) & (found[:, 1] >= count)] % count
        found = found[found[:, 0] != found[:, 1]]
        links.append(found[_distances_when(orientation, sketches, found, limit) <= limit])
        bar.update()
    groups, waiting = [], connected_sets(count, np.concatenate(links))
    while waiting:
        asked = np.array([(members[0], other) for members in waiting for other in members[1:]])
        near = set(asked[least_distances(sketches, asked, limit) <= limit, 1].tolist())
        groups += [[members[0], *(other for other in members if other in near)] for members in waiting]
        rests = ([other for other in members[1:] if other not in near] for members in waiting)
        waiting = [rest for rest in rests if len(rest) > 1]
    return [group for group in groups if len(group) > 1]


def least_distances(sketches: np.ndarray, pairs: np.ndarray, limit: float) -> np.ndarray:
    """Return the distance of each of ``pairs`` [p, 2] in the orientation that fits best."""
    return np.min([_distances_when(number, sketches, pairs, limit) for number in range(ORIENTATIONS)], 0)


def oriented(sketches: np.ndarray, orientation: int) -> np.ndarray:
    """Return the sketches that the photos would have if they were mirrored or turned.

    Mirroring negates the odd DCT coefficients along that axis, and swapping the axes transposes them.
    """
    # What each byte after the first two holds: (plane, frequency down, frequency across).
    luma = [(0, y, x) for y, x in np.argwhere(FREQUENCY < WAVES).tolist()]
    chroma = [(plane, y, x) for plane in (1, 2) for y, x in np.ndindex(COLOUR_WAVES, COLOUR_WAVES)]
    layout = [*luma[1:], luma[0], *chroma]
    sources = [layout.index((plane, x, y) if orientation & 4 else (plane, y, x)) for plane, y, x in layout]
    negated = np.flatnonzero([(x * (orientation & 1) + y * (orientation >> 1 & 1)) % 2 for _, y, x in layout])
    values = sketches[:, 2:][:, sources]
    values[:, negated] = -np.maximum(values[:, negated], 1)  # They are stored around 128, in unsigned bytes.
    return np.concatenate([sketches[:, :2], values], 1)


def _distances_when(orientation: int, sketches: np.ndarray, pairs: np.ndarray, limit: float) -> np.ndarray:
    both = np.concatenate([sketches[pairs[:, 0]], oriented(sketches[pairs[:, 1]], orientation)])
    return distances(both, np.arange(len(both)).reshape(2, -1).T, limit)
