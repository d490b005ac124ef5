"""Makes tiny versions of frames, and compares them in ways that forgive the camera's motion."""

from functools import cached_property

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.lib.stride_tricks import sliding_window_view

_WIDTH, _HEIGHT, _OVERSAMPLING = 32, 24, 5
_CHANNEL_WEIGHTS = np.array([1, 2, 2], np.float32)[:, None, None]
_NOISE, _SAME_CORRELATION = 4.0, 0.95
_BLANK_CONTRAST, _BLACK, _WHITE = 2.0, 28, 225

_SHIFTS_Y, _SHIFTS_X = np.arange(-8, 9), np.arange(-16, 17)
_SHIFT_LENGTHS = np.hypot(_SHIFTS_Y[:, None] / _HEIGHT, _SHIFTS_X / _WIDTH)
_PADDED = (_HEIGHT + 8, _WIDTH + 16)
_ROWS, _COLUMNS = (
    np.isin(np.arange(side) - shifts[:, None], np.arange(side)).astype(np.float32)
    for side, shifts in ((_HEIGHT, _SHIFTS_Y), (_WIDTH, _SHIFTS_X))
)
"""For each shift, the rows and the columns that still overlap."""
_OVERLAP = np.outer(_ROWS.sum(1), _COLUMNS.sum(1))
_ENOUGH_OVERLAP = _OVERLAP >= 0.45 * _WIDTH * _HEIGHT
_CENTRE = np.s_[3:-3, 7:-7]


class Thumbnail:
    """A frame in YUV. It averages a grid of pixels, since reading all of them costs as much as decoding."""

    def __init__(self, frame: av.VideoFrame, scaler: VideoReformatter) -> None:
        size = _WIDTH * _OVERSAMPLING, _HEIGHT * _OVERSAMPLING
        grid = scaler.reformat(frame, *size, "yuv444p", interpolation="POINT", threads=1)
        rows = grid.to_ndarray().reshape(3, _HEIGHT, _OVERSAMPLING, -1).sum(2, dtype=np.float32)
        means = rows.reshape(3, _HEIGHT, _WIDTH, -1) @ np.full(_OVERSAMPLING, _OVERSAMPLING**-2, np.float32)
        self.pixels = (means - 128) * _CHANNEL_WEIGHTS
        self.contrast = float(np.sqrt(self.pixels.var((1, 2)).mean()))
        self.is_blank = self.contrast < _BLANK_CONTRAST and _is_black_or_white(*means.mean((1, 2)))

    @cached_property
    def spectrum(self) -> np.ndarray:
        return np.fft.rfft2(self.pixels, _PADDED)

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The sums of squares and of squared deviations, over the part that overlaps at each shift."""
        squares, sums = _ROWS @ (self.pixels**2).sum(0) @ _COLUMNS.T, _ROWS @ self.pixels @ _COLUMNS.T
        return squares, squares - (sums**2).sum(0) / _OVERLAP


def _is_black_or_white(luma: float, blue: float, red: float) -> bool:
    return bool(not _BLACK < luma < _WHITE and abs(blue - 128) + abs(red - 128) < 8)


def distance(first: Thumbnail, second: Thumbnail) -> float:
    """Return the difference left after the best shift, relative to contrast. Unrelated pictures have about 1."""
    return best_shift(first, second)[0]


def best_shift(first: Thumbnail, second: Thumbnail) -> tuple[float, float]:
    """Return the ``distance``, and the length of the shift that gives it, as a share of the frame."""
    products = np.fft.irfft2((first.spectrum * second.spectrum.conj()).sum(0), _PADDED)[_SHIFTS_Y][:, _SHIFTS_X]
    squares, deviations = (a + b[::-1, ::-1] for a, b in zip(first.moments, second.moments, strict=True))
    noise = 3 * _OVERLAP * _NOISE**2
    relative = (squares - 2 * products + noise / 8) / (deviations + 2 * noise)
    best = np.where(_ENOUGH_OVERLAP, relative, np.inf).argmin()
    return float(np.sqrt(max(relative.flat[best], 0))), float(_SHIFT_LENGTHS.flat[best])


def differ_only_in_light(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether one picture is the other made brighter or darker, as by a fade or a change of exposure."""
    one, other = (np.concatenate([p.pixels[:1] - p.pixels[0].mean(), p.pixels[1:]]).ravel() for p in (first, second))
    has_detail = min(first.contrast, second.contrast) > _BLANK_CONTRAST
    return has_detail and bool(one @ other > _SAME_CORRELATION * np.sqrt((one @ one) * (other @ other)))


def blend_error(before: Thumbnail, middle: Thumbnail, after: Thumbnail) -> float:
    """Return the error of the best mix of two pictures as the middle one, over the error of the better one alone.

    It is small within a dissolve. Each picture may be shifted, and changes of brightness and contrast are ignored.
    """
    centre = middle.pixels[0][_CENTRE]
    target = _unit_vectors(centre)[0]
    firsts, seconds = (_unit_vectors(sliding_window_view(end.pixels[0], centre.shape)) for end in (before, after))
    first, second, mutual = (firsts @ target)[:, None], seconds @ target, firsts @ seconds.T
    is_mix = (first > mutual * second) & (second > mutual * first)
    explained = (first**2 + second**2 - 2 * first * second * mutual) / (1.001 - mutual**2)
    alone = max(first.max(), second.max(), 0) ** 2
    return float((1.03 - explained.max(where=is_mix, initial=alone)) / (1.03 - alone))


def _unit_vectors(windows: np.ndarray) -> np.ndarray:
    vectors = windows.reshape(-1, windows.shape[-2] * windows.shape[-1])
    vectors = vectors - vectors.mean(1, keepdims=True)
    return vectors / (np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1)
