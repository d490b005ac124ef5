"""The distance between two sketches, which is invariant to scale, brightness and slight crops."""

from functools import cache

import numpy as np

from gpu_hcp.analyzers.sketch import DCT_SIZE, FREQUENCY, MARGIN, cosines, dct_coefficients, midpoints
from gpu_hcp.core.arrays import in_parts, unit

STEP, MOST_STEPS = 0.0025, 56
"""The unit of an edge's crop, as a fraction of the sketch's side, and the most units: an eighth of the photo."""
BLURS = 5, 8, 10
"""The Gaussian low-pass cutoff frequency of each alignment round. A coarse first round captures larger shifts."""
HOPELESS = 0.22
"""A pair is dropped from alignment once its distance after a round exceeds the limit by this much."""
_PAIRS_AT_ONCE = 512

# Weight high frequencies as much as low ones, up to the highest that a cropped sketch retains. Purely horizontal
# or vertical frequencies count less, or all horizons would look alike.
_WEIGHTS = FREQUENCY**1.5 * np.cos((FREQUENCY / 11.5).clip(0, 1) ** 2 * np.pi / 2)
_WEIGHTS[0] *= 0.3
_WEIGHTS[:, 0] *= 0.3
_USED = np.flatnonzero(_WEIGHTS > 1e-4)
_PLACES = midpoints(DCT_SIZE)
_POINTS = cosines(_PLACES)
# Taper the edges, where a sketch is least reliable.
_FADED = (_POINTS * np.sin(np.pi / 2 * ((np.minimum(_PLACES, 1 - _PLACES) - 0.04) / 0.2).clip(0, 1))).T
_FADED = _FADED.astype(np.float32)
_TO_FADED = np.kron(_FADED, _FADED).T.copy()
_GRID = cosines(midpoints(20))
_TONES, _WHITE, _HIGHLIGHTS, _MIN_CONFIDENCE = 3, 240, 100, 0.15
_COLOUR_LEEWAY, _COLOUR_WEIGHT, _GREYISH = 0.3, 0.4, 10.0


def distances(sketches: np.ndarray, pairs: np.ndarray, limit: float) -> np.ndarray:
    """Return the fraction of detail that differs, float32 [p], for ``pairs`` [p, 2] of rows of ``sketches``.

    Distances above ``limit`` are approximate.
    """
    if not len(pairs):
        return np.empty(0, np.float32)
    first, second = pairs.T
    return in_parts(
        lambda part: _aligned(sketches[first[part]], sketches[second[part]], limit)[0], pairs, _PAIRS_AT_ONCE
    )


def placements(sketches: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return roughly where the second photo of each pair lies in the first.

    The result is float [p, 4]: left, top, right and bottom, in fractions of the first photo's width and height.
    """
    first, second = pairs.T
    edges = in_parts(lambda part: _aligned(sketches[first[part]], sketches[second[part]], 1)[1], pairs, _PAIRS_AT_ONCE)
    # For each photo, the span that both sketches show: [p, axis (x, y), end].
    cuts = STEP * edges.reshape(-1, 2, 2)[:, ::-1]
    first_span, second_span = (MARGIN + (1 - 2 * MARGIN) * (cut.clip(0) * [1, -1] + [0, 1]) for cut in (cuts, -cuts))
    scale = np.diff(first_span) / np.diff(second_span)
    start = first_span[..., :1] - scale * second_span[..., :1]
    return np.concatenate([start, start + scale], 1)[..., 0]


def outlines(sketches: np.ndarray) -> np.ndarray:
    """Return unit descriptors, float32 [n, 36], for the nearest-neighbour search.

    They hold the lowest DCT frequencies of the picture's centre, which a crop changes least.
    """
    places, coarse = midpoints(32), (FREQUENCY > 0) & (FREQUENCY < 6.1)
    faded = cosines(places) * np.sin(np.pi * places).astype(np.float32) ** 0.5 @ cosines(places).T

    def outline(part: slice) -> np.ndarray:
        coefficients = dct_coefficients(sketches[part]).brightness
        coefficients[:, 0, 0] = 0
        values = (faded @ coefficients @ faded.T)[:, coarse] * FREQUENCY[coarse] ** 0.5
        return unit(np.sign(values) * np.abs(values) ** 0.7)

    return in_parts(outline, sketches, 8 * _PAIRS_AT_ONCE)


def _aligned(first: np.ndarray, second: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances [p], and the crop in steps of the top, bottom, left and right edges [p, 4].

    Gauss-Newton steps estimate each edge's crop. A positive value crops the first sketch, a negative one the second.
    """
    (a, a_colour), (b, b_colour) = dct_coefficients(first), dct_coefficients(second)
    colour = np.linalg.norm(a_colour - b_colour, axis=1) / (np.linalg.norm(a_colour + b_colour, axis=1) / 2 + _GREYISH)
    colour = _COLOUR_WEIGHT * (colour - _COLOUR_LEEWAY).clip(0)
    result, active = np.ones(len(a), np.float32), np.flatnonzero(colour <= limit)
    edges = np.zeros((len(active), 4), int)
    for number, blur in enumerate(BLURS):
        weights = _blurred_weights(blur)
        mean, residual = _mean_and_residual(a[active], b[active], edges, weights)
        if number:
            hopeful = np.linalg.norm(residual, axis=1) <= limit + HOPELESS
            active, edges, mean, residual = (array[hopeful] for array in (active, edges, mean, residual))
        slopes = (mean.reshape(-1, DCT_SIZE**2) @ _slope_map(blur)).reshape(-1, 4, DCT_SIZE**2)
        edges = np.rint(edges + _fitted(slopes, residual)).astype(int).clip(-MOST_STEPS, MOST_STEPS)
    mean, residual = _mean_and_residual(a[active], b[active], edges, _WEIGHTS)
    # Brightening clips the highlights, so they count less.
    light = np.maximum(*(_POINTS.T @ coefficients[active] @ _POINTS for coefficients in (a, b))).reshape(residual.shape)
    confidence = ((_WHITE - light) / _HIGHLIGHTS).clip(_MIN_CONFIDENCE, 1)
    residual *= confidence / (np.linalg.norm(_detail(mean, _WEIGHTS) * confidence, axis=1, keepdims=True) + 1e-3)
    # Remove the part of the residual that a smooth tone curve explains.
    mean[:, 0, 0] = 0
    pixels = _GRID.T @ mean @ _GRID
    powers = np.cumprod(np.broadcast_to(pixels[:, None], (len(pixels), _TONES, *pixels.shape[1:])), 1)
    tones = unit(_detail(_GRID @ powers @ _GRID.T, _WEIGHTS) * confidence[:, None])
    unexplained = np.linalg.norm(residual - (_fitted(tones, residual)[:, None] @ tones)[:, 0], axis=1)
    result[active] = np.hypot(unexplained, colour[active])
    crops = np.zeros((len(a), 4), int)
    crops[active] = edges
    return result, crops


def _mean_and_residual(a: np.ndarray, b: np.ndarray, edges: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Crop both sketches by ``edges`` [p, 4] and normalise their contrast.

    Return their mean DCT coefficients [p, 13, 13], and the difference of their detail images [p, 169].
    """
    scaled, details = [], []
    for coefficients, cuts in ((a, edges.clip(0)), (b, (-edges).clip(0))):
        top, bottom, left, right = cuts.T
        cropped = _crops()[top, bottom] @ coefficients @ _crops()[left, right].mT if cuts.any() else coefficients
        contrast = np.linalg.norm(detail := _detail(cropped, weights), axis=1, keepdims=True) + 1e-3
        scaled.append(cropped / contrast[..., None])
        details.append(detail / contrast)
    return (scaled[0] + scaled[1]) / 2, details[1] - details[0]


def _detail(coefficients: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Convert DCT coefficients [..., 13, 13] to a weighted image with tapered edges [..., 169].

    It is one large product, which is several times as fast as two small ones for each sketch.
    """
    flat = coefficients.reshape(-1, DCT_SIZE**2)[:, _USED] @ (_TO_FADED * weights.reshape(-1, 1))[_USED]
    return flat.reshape(*coefficients.shape[:-2], DCT_SIZE**2)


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
    """Return the ridge regression coefficients [p, c] of ``values`` [p, d] on ``columns`` [p, c, d]."""
    gram = columns @ columns.mT
    damping = 0.002 * np.einsum("pii->p", gram)[:, None, None] + 1e-12
    regularised = gram + damping * np.eye(gram.shape[1], dtype=np.float32)
    return np.linalg.solve(regularised, columns @ values[..., None])[..., 0]


@cache
def _crops() -> np.ndarray:
    """Return the matrices [near, far, DCT_SIZE, DCT_SIZE] that crop DCT coefficients along one axis.

    ``near`` and ``far`` are the numbers of steps removed from the two ends.
    """
    places, cuts = midpoints(48), STEP * np.arange(MOST_STEPS + 1)
    near, far = cuts[:, None, None], cuts[None, :, None]
    return cosines(places) @ cosines(near + (1 - near - far) * places).mT / len(places)
