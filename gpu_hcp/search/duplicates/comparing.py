"""How far two sketches are from being of one photo, whatever its size, brightness and slight crop."""

from functools import cache

import numpy as np

from gpu_hcp.analyzers.sketch import DCT_SIZE, FREQUENCY, MARGIN, cosines, dct_coefficients, midpoints
from gpu_hcp.core.arrays import in_parts, unit

STEP, MOST_STEPS = 0.0025, 56
"""A crop of one edge is that many steps of the sketch's side: up to an eighth of the photo's."""
BLURS = 5, 8, 10
"""The frequencies that each round of aligning sees. A coarse first round reaches further."""
HOPELESS = 0.22
"""A pair that is this much further apart than allowed after a round is not aligned any more."""
_PAIRS_AT_ONCE = 512

# Fine waves count as much as coarse ones, up to what a cropped sketch still has. Those that run only across or only
# down count less, or all horizons would be alike.
_WEIGHTS = FREQUENCY**1.5 * np.cos((FREQUENCY / 11.5).clip(0, 1) ** 2 * np.pi / 2)
_WEIGHTS[0] *= 0.3
_WEIGHTS[:, 0] *= 0.3
_USED = np.flatnonzero(_WEIGHTS > 1e-4)
_PLACES = midpoints(DCT_SIZE)
_POINTS = cosines(_PLACES)
# A sketch says least near its edges.
_FADED = (_POINTS * np.sin(np.pi / 2 * ((np.minimum(_PLACES, 1 - _PLACES) - 0.04) / 0.2).clip(0, 1))).T
_FADED = _FADED.astype(np.float32)
_TO_FADED = np.kron(_FADED, _FADED).T.copy()
_GRID = cosines(midpoints(20))
_TONES, _WHITE, _HIGHLIGHTS, _LEAST_SURE = 3, 240, 100, 0.15
_COLOUR_LEEWAY, _COLOUR_WEIGHT, _GREYISH = 0.3, 0.4, 10.0


def distances(sketches: np.ndarray, pairs: np.ndarray, limit: float) -> np.ndarray:
    """float32 [p] for ``pairs`` [p, 2] of rows: the share of their detail that differs. Above ``limit`` it is rough."""
    if not len(pairs):
        return np.empty(0, np.float32)
    first, second = pairs.T
    return in_parts(lambda at: _aligned(sketches[first[at]], sketches[second[at]], limit)[0], pairs, _PAIRS_AT_ONCE)


def placements(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return roughly where the second photo of each pair lies in the first.

    The result is float [p, 4]: left, top, right and bottom, in fractions of the first photo's width and height.
    """
    first, second = pairs.T
    edges = in_parts(lambda at: _aligned(sketches[first[at]], sketches[second[at]], 1)[1], pairs, _PAIRS_AT_ONCE)
    # For each photo, the span that both sketches show: [p, axis (x, y), end].
    cuts = STEP * edges.reshape(-1, 2, 2)[:, ::-1]
    own, other = (MARGIN + (1 - 2 * MARGIN) * (each.clip(0) * [1, -1] + [0, 1]) for each in (cuts, -cuts))
    scale = np.diff(own) / np.diff(other)
    start = own[..., :1] - scale * other[..., :1]
    return np.concatenate([start, start + scale], 1)[..., 0]


def outlines(sketches: np.ndarray) -> np.ndarray:
    """float32 [n, 36] of length 1: the coarsest waves of the middle, which a crop moves least."""
    places, coarse = midpoints(32), (FREQUENCY > 0) & (FREQUENCY < 6.1)
    faded = cosines(places) * np.sin(np.pi * places).astype(np.float32) ** 0.5 @ cosines(places).T

    def outline(some: slice) -> np.ndarray:
        waves = dct_coefficients(sketches[some]).brightness
        waves[:, 0, 0] = 0
        values = (faded @ waves @ faded.T)[:, coarse] * FREQUENCY[coarse] ** 0.5
        return unit(np.sign(values) * np.abs(values) ** 0.7)

    return in_parts(outline, sketches, 8 * _PAIRS_AT_ONCE)


def _aligned(first: np.ndarray, second: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances [p], and the crop in steps of the top, bottom, left and right edges [p, 4].

    Gauss-Newton steps find each edge's crop: of the first sketch if positive, and else of the second.
    """
    (a, a_colour), (b, b_colour) = dct_coefficients(first), dct_coefficients(second)
    colour = np.linalg.norm(a_colour - b_colour, axis=1) / (np.linalg.norm(a_colour + b_colour, axis=1) / 2 + _GREYISH)
    colour = _COLOUR_WEIGHT * (colour - _COLOUR_LEEWAY).clip(0)
    found, open_ = np.ones(len(a), np.float32), np.flatnonzero(colour <= limit)
    edges = np.zeros((len(open_), 4), int)
    for number, blur in enumerate(BLURS):
        weights = _blurred_weights(blur)
        mean, rest = _mean_and_rest(a[open_], b[open_], edges, weights)
        if number:
            hopeful = np.linalg.norm(rest, axis=1) <= limit + HOPELESS
            open_, edges, mean, rest = (each[hopeful] for each in (open_, edges, mean, rest))
        slopes = (mean.reshape(-1, DCT_SIZE**2) @ _slope_map(blur)).reshape(-1, 4, DCT_SIZE**2)
        edges = np.rint(edges + _fitted(slopes, rest)).astype(int).clip(-MOST_STEPS, MOST_STEPS)
    mean, rest = _mean_and_rest(a[open_], b[open_], edges, _WEIGHTS)
    # Brightening cuts the highlights off, so those count less.
    light = np.maximum(*(_POINTS.T @ waves[open_] @ _POINTS for waves in (a, b))).reshape(rest.shape)
    sure = ((_WHITE - light) / _HIGHLIGHTS).clip(_LEAST_SURE, 1)
    rest *= sure / (np.linalg.norm(_detail(mean, _WEIGHTS) * sure, axis=1, keepdims=True) + 1e-3)
    # What a smooth curve of tones explains is no difference.
    mean[:, 0, 0] = 0
    pixels = _GRID.T @ mean @ _GRID
    powers = np.cumprod(np.broadcast_to(pixels[:, None], (len(pixels), _TONES, *pixels.shape[1:])), 1)
    tones = unit(_detail(_GRID @ powers @ _GRID.T, _WEIGHTS) * sure[:, None])
    left = np.linalg.norm(rest - (_fitted(tones, rest)[:, None] @ tones)[:, 0], axis=1)
    found[open_] = np.hypot(left, colour[open_])
    crops = np.zeros((len(a), 4), int)
    crops[open_] = edges
    return found, crops


def _mean_and_rest(a: np.ndarray, b: np.ndarray, edges: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Both cropped, and scaled to a like contrast: their mean waves, and the detail in which they differ."""
    scaled, details = [], []
    for waves, cuts in ((a, edges.clip(0)), (b, (-edges).clip(0))):
        top, bottom, left, right = cuts.T
        cropped = _crops()[top, bottom] @ waves @ _crops()[left, right].mT if cuts.any() else waves
        contrast = np.linalg.norm(detail := _detail(cropped, weights), axis=1, keepdims=True) + 1e-3
        scaled.append(cropped / contrast[..., None])
        details.append(detail / contrast)
    return (scaled[0] + scaled[1]) / 2, details[1] - details[0]


def _detail(waves: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted coefficients [..., 13, 13] as a faded image [..., 169].

    It is one large product, which is several times as fast as two small ones for each sketch.
    """
    flat = waves.reshape(-1, DCT_SIZE**2)[:, _USED] @ (_TO_FADED * weights.reshape(-1, 1))[_USED]
    return flat.reshape(*waves.shape[:-2], DCT_SIZE**2)


def _blurred_weights(blur: int) -> np.ndarray:
    return _WEIGHTS * np.exp(-((FREQUENCY / blur) ** 2))


@cache
def _slope_map(blur: int) -> np.ndarray:
    """Return the linear map [169, 4 * 169] from coefficients to how their detail changes as each edge is cropped."""
    basis = np.eye(DCT_SIZE**2, dtype=np.float32).reshape(-1, DCT_SIZE, DCT_SIZE)
    near, far = _crops()[[1, 0], [0, 1]] - _crops()[0, 0]
    changes = near @ basis, far @ basis, basis @ near.T, basis @ far.T
    return np.hstack([_detail(change, _blurred_weights(blur)) for change in changes])


def _fitted(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[p, c]: how much of each of ``columns`` [p, c, d] is in ``values`` [p, d], with a little held back."""
    gram = columns @ columns.mT
    damping = 0.002 * np.einsum("pii->p", gram)[:, None, None] + 1e-12
    return np.linalg.solve(gram + damping * np.eye(gram.shape[1], dtype=np.float32), columns @ values[..., None])[
        ..., 0
    ]


@cache
def _crops() -> np.ndarray:
    """[near, far, DCT_SIZE, DCT_SIZE]: turns waves into those of the span that is left by so many steps at each end."""
    places, cuts = midpoints(48), STEP * np.arange(MOST_STEPS + 1)
    near, far = cuts[:, None, None], cuts[None, :, None]
    return cosines(places) @ cosines(near + (1 - near - far) * places).mT / len(places)
