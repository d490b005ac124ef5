"""A shot, and the limits on the videos that are read."""

from typing import NamedTuple

MAX_SECONDS = 12 * 3600
MAX_FRAMES = 3_000_000
MAX_PIXELS = 8192 * 4352
"""Of one frame."""
MAX_SHOTS = 20_000
MAX_GROUP_FRAMES, MAX_GROUP_BYTES = 10_000, 1 << 29
"""From one key frame to the next. They bound memory, and the work of reaching one frame."""
MAX_DECODED_PIXELS, MAX_DECODED_PIXELS_PER_BYTE = 20_000_000_000, 50_000
"""Their sum bounds the work of finding shots, so that a small file cannot ask for days of decoding."""
SHORTEST_SHOT_SECONDS, LONGEST_SHOT_SECONDS = 0.2, 20
"""Anything shorter is a flash, and anything longer is divided into equal parts."""


class Shot(NamedTuple):
    """A part of a video, in seconds as a player shows them."""

    start: float
    end: float
    frame: int
    """The address of the frame that stands for the shot. Only ``frame_jpeg`` can interpret it."""
