"""Finds the tone curve by which one of two aligned pictures was brightened or darkened."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from gpu_hcp.search.duplicates.alignment import Box, overlap, size_for

_LEVELS = np.arange(256.0)
_UNCHANGED, _DELIBERATE = 1.5, 4.0
"""Thresholds on the mean change, in 8-bit levels: up to the first it is ignored, above the second it is an edit."""
_MAX_CHANGE = 0.45
"""The largest relative change of mid-grey. Beyond it, the pictures count as different."""
_CLIPPED, _CLIPPED_SHARE = 246, 0.001


class ToneChange(NamedTuple):
    """A curve that turns the picture numbered ``source``, 0 or 1, into the other."""

    source: int
    curve: np.ndarray
    """float [256]. It may leave the range of 0 to 255, where the other picture is clipped."""
    clips: bool
    """Whether the source has tones that the other has lost."""
    altered: int | None
    """The picture that seems to have been made from the other; None if compression could explain the change."""

    def apply(self, picture: Image.Image) -> Image.Image:
        table = self.curve.round().clip(0, 255).astype(int).tolist()
        return picture.point(table * 3)

    def is_moderate(self) -> bool:
        """Return whether the curve is mild and steadily increasing, so that the result is still the same picture."""
        return bool(abs(self.curve[128] - 128) <= _MAX_CHANGE * 128 and (np.diff(self.curve[16:240]) > 0.3).all())


def tone_change(first: Image.Image, second: Image.Image, box: Box) -> ToneChange | None:
    """Return the change between the pictures, or None if their tones are the same. One curve serves all channels."""
    if first.mode != "RGB":
        return None
    size = min(size_for(first, 160), size_for(second, 160))
    values = [np.asarray(part.reduce(2), np.float64).ravel() for part in overlap(first, second, box, size)]
    bands = ((values[0] + values[1]) // 64).astype(int)
    strength = np.abs(np.bincount(bands, values[1] - values[0])).sum() / len(bands)
    if strength <= _UNCHANGED:
        return None
    curves = [_fitted(values[source], values[1 - source]) for source in (0, 1)]
    histograms = [np.reshape(picture.histogram(), (3, 256)).sum(0) for picture in (first, second)]
    clipped = [
        counts[(curve > 262) | (curve < -12)].sum() / counts.sum()
        for counts, curve in zip(histograms, curves, strict=True)
    ]
    # Only the unclipped picture can be turned into the other. If neither is clipped, the darker one is taken.
    darker = int(values[1].mean() < values[0].mean())
    source = 1 - darker if clipped[1 - darker] > clipped[darker] + 0.02 else darker
    if strength <= _DELIBERATE:
        return ToneChange(source, curves[source], False, None)
    clips = bool(clipped[source] > _CLIPPED_SHARE)
    # A darkened picture no longer reaches white, while its original does so without having been clipped.
    darkened = not clips and histograms[1 - source][-4:].any()
    return ToneChange(source, curves[source], clips, source if darkened else 1 - source)


def _fitted(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the tone curve [256] that maps ``values`` [n] to ``targets`` [n].

    Gain, offset and gamma are fitted by iteratively reweighted least squares. Offset and gamma are regularised.
    """
    fractions = _LEVELS / 255
    basis = np.stack([_LEVELS, np.full(256, 64.0), 255 * (fractions**0.6 - fractions)], 1)
    terms, usable = basis[values.astype(int)], (targets < _CLIPPED) & (targets > 3)
    weights, curve = usable + 1e-4, _LEVELS
    for _ in range(4):
        weighted = terms.T * weights
        normal = weighted @ terms + np.diag([1e-3, 1, 1]) * weights.sum()
        curve = _LEVELS + basis @ np.linalg.solve(normal, weighted @ (targets - values))
        predicted = curve[values.astype(int)]
        weights = (usable & (predicted < _CLIPPED)) / (1 + ((predicted - targets) / 3) ** 2) + 1e-4
    return curve
