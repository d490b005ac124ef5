"""Links photos that look alike: bursts, and mirrored or rotated copies."""

import numpy as np
from tqdm import tqdm

from gpu_hcp.analyzers.sketch import COLOUR_DCT_SIZE, DCT_SIZE, FREQUENCY
from gpu_hcp.index.columns import Rows
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.candidates import LEAST_COSINE, Candidates
from gpu_hcp.search.duplicates.comparing import distances, outlines
from gpu_hcp.search.duplicates.forest import near_pairs

ORIENTATIONS = 8
"""The number of orientations. In an orientation, bit 1 mirrors left-right, 2 top-bottom, and 4 swaps the axes."""
BURST_SECONDS, BURST_COSINE = 10, 0.5
"""The largest time gap between consecutive photos of a burst, and the least cosine similarity of their outlines."""
_MOMENT = "S19"


def similar_pairs(catalogue: Catalogue, candidates: Candidates, limit: float, bar: tqdm) -> np.ndarray:
    """Return pairs [p, 2] of contents that are within ``limit`` in some orientation, or are frames of a burst."""
    sketches = candidates.sketches
    count, points, successive = len(sketches), outlines(sketches), _successive(catalogue, candidates)
    links = [candidates.pairs, successive[np.einsum("pd,pd->p", *points[successive.T]) >= BURST_COSINE]]
    bar.total = ORIENTATIONS - 1
    for orientation in range(1, ORIENTATIONS):
        both = np.concatenate([points, outlines(oriented(sketches, orientation))])
        pairs = near_pairs(both, np.arange(2 * count) >= count, LEAST_COSINE)
        pairs = pairs[(pairs[:, 0] < count) & (pairs[:, 1] >= count)] % count
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        links.append(pairs[_distances_when(orientation, sketches, pairs, limit) <= limit])
        bar.update()
    return np.concatenate(links)


def _successive(catalogue: Catalogue, candidates: Candidates) -> np.ndarray:
    """Return pairs [p, 2] of contents of which the second was taken just after the first."""
    taken, moments = np.zeros(len(catalogue), _MOMENT), np.zeros(len(candidates.sketches), _MOMENT)

    def store_times(positions: np.ndarray | slice, rows: Rows) -> None:
        if "taken" in rows:
            taken[positions] = rows.taken

    catalogue.read_all(["taken"], store_times)
    moments[candidates.contents] = taken[candidates.rows]
    dated = np.flatnonzero(np.strings.str_len(moments) == moments.itemsize)
    dated = dated[np.argsort(moments[dated], kind="stable")]
    gaps = np.diff(moments[dated].astype("datetime64[s]").astype(np.int64))
    return np.stack([dated[:-1], dated[1:]], 1)[gaps <= BURST_SECONDS]


def least_distances(sketches: np.ndarray, pairs: np.ndarray, limit: float) -> np.ndarray:
    """Return the distance of each of ``pairs`` [p, 2] in the orientation that fits best."""
    return np.min([_distances_when(number, sketches, pairs, limit) for number in range(ORIENTATIONS)], 0)


def oriented(sketches: np.ndarray, orientation: int) -> np.ndarray:
    """Return the sketches that the photos would have if they were mirrored or rotated.

    Mirroring negates the odd DCT coefficients along that axis, and swapping the axes transposes them.
    """
    # What each byte after the first two holds: (plane, frequency down, frequency across).
    luma = [(0, y, x) for y, x in np.argwhere(FREQUENCY < DCT_SIZE).tolist()]
    chroma = [(plane, y, x) for plane in (1, 2) for y, x in np.ndindex(COLOUR_DCT_SIZE, COLOUR_DCT_SIZE)]
    layout = [*luma[1:], luma[0], *chroma]
    sources = [layout.index((plane, x, y) if orientation & 4 else (plane, y, x)) for plane, y, x in layout]
    negated = np.flatnonzero([(x * (orientation & 1) + y * (orientation >> 1 & 1)) % 2 for _, y, x in layout])
    values = sketches[:, 2:][:, sources]
    values[:, negated] = -np.maximum(values[:, negated], 1)  # They are stored around 128, in unsigned bytes.
    return np.concatenate([sketches[:, :2], values], 1)


def _distances_when(orientation: int, sketches: np.ndarray, pairs: np.ndarray, limit: float) -> np.ndarray:
    """Return the distances [p] of ``pairs`` [p, 2], with the second sketch of each in ``orientation``."""
    both = np.concatenate([sketches[pairs[:, 0]], oriented(sketches[pairs[:, 1]], orientation)])
    return distances(both, np.arange(len(both)).reshape(2, -1).T, limit)
