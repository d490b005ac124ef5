"""Makes tiny versions of frames, and compares them in a way that forgives motion."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.lib.stride_tricks import sliding_window_view

WIDTH, HEIGHT = 32, 24
_OVERSAMPLING = 5
_REACH_X, _REACH_Y = 6, 4
_CHANNEL_WEIGHTS = np.array([1, 2, 2], np.float32)[:, None, None]
_NOISE = 3.0
BLANK_CONTRAST = 1.5
"""A frame with less contrast is of one colour."""


def thumbnail(frame: av.VideoFrame, scaler: VideoReformatter) -> np.ndarray:
    """Return YUV float32 [3, HEIGHT, WIDTH]. It averages a grid of pixels, as reading all costs as much as decoding."""
    grid = scaler.reformat(frame, WIDTH * _OVERSAMPLING, HEIGHT * _OVERSAMPLING, "yuv444p", interpolation="POINT")
    rows = grid.to_ndarray().reshape(3, HEIGHT, _OVERSAMPLING, -1).sum(2, dtype=np.float32)
    means = rows.reshape(3, HEIGHT, WIDTH, _OVERSAMPLING) @ np.full(_OVERSAMPLING, _OVERSAMPLING**-2, np.float32)
    return means * _CHANNEL_WEIGHTS


def contrast(picture: np.ndarray) -> float:
    """Return the mean distance from the mean colour."""
    return float(np.abs(picture - picture.mean((1, 2), keepdims=True)).mean())


def distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the difference that remains after the best shift, relative to contrast. Unrelated pictures have about 1."""
    centre = first[:, _REACH_Y:-_REACH_Y, _REACH_X:-_REACH_X]
    shifted = sliding_window_view(second, centre.shape)[0]
    errors = np.abs(shifted - centre).reshape(-1, centre.size).mean(1)
    return float(errors.min()) / ((contrast(first) + contrast(second)) / 2 + _NOISE)
