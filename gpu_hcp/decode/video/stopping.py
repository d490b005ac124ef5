"""Decides when enough of a group of pictures has been decoded, from its packets' sizes and the next key frame."""

import numpy as np

from gpu_hcp.decode.video.packets import Coded
from gpu_hcp.decode.video.shot import LONGEST_SHOT_SECONDS
from gpu_hcp.decode.video.thumbnails import Thumbnail, best_shift, distance

_SAME, RELATED, _UNRELATED = 0.35, 0.55, 0.7
"""Distances between pictures."""
GAP_SECONDS = 0.4
"""Over a longer time, motion alone may leave two pictures merely related."""
_LONGEST_GAP_SECONDS = 0.51 * LONGEST_SHOT_SECONDS
"""So that each part of a long shot has a sample."""
_RECENT_FRAMES, _SPIKE_OVER_RECENT, _SPIKE_OVER_KEY = 8, 2.0, 0.15
_BUSY_OVER_MEDIAN, _BUSY_OVER_KEY = 1.8, 0.2
_PROBE_SECONDS, _PROBE_SECONDS_BEFORE_EARLY_KEY, _WORTH_SKIPPING_SECONDS = 1.0, 0.4, 1.0
_STEADY_CONTRAST, _FADED_CONTRAST = 0.1, 0.4
_SHORT_PAN = 0.25
"""A share of the frame. After a pan that is no longer, two pictures are still related."""


class StoppingRule:
    """Stops once no packet is left that hints at a cut, and the next key frame is accounted for.

    It is accounted for if it resembles the picture at hand, or if it is evidently a cut itself. ``is_early`` says
    that it comes before the video's usual interval is over, as when an encoder has noticed a cut.
    """

    def __init__(self, group: list[Coded], next_time: float, next_picture: Thumbnail, is_early: bool) -> None:
        self._next_time, self._next_picture, self._is_early = next_time, next_picture, is_early
        self._last_spike = max((group[count].time for count in spikes(group)), default=-1)
        self._last_busy = max((group[count].time for count in _busy(group)), default=-1)
        self._probe: tuple[float, Thumbnail] | None = None

    def is_enough(self, time: float, picture: Thumbnail, is_key: bool) -> bool:
        """Take the group's samples in order, and return whether the rest can be skipped."""
        if time <= self._last_spike or self._next_time - time > _LONGEST_GAP_SECONDS:
            return False
        # Midway through a group, a merely related picture may be the middle of a dissolve.
        apart = distance(picture, self._next_picture)
        if apart < (RELATED if is_key and self._next_time - time > GAP_SECONDS else _SAME):
            return True
        return apart > _UNRELATED and time > self._last_busy and self._is_cut_at_next_key(time, picture)

    def _is_cut_at_next_key(self, time: float, picture: Thumbnail) -> bool:
        """Watch the picture for a moment, and return whether it changes too slowly to become the next key frame."""
        since, earlier = self._probe = self._probe or (time, picture)
        watched, left = time - since, self._next_time - time
        if watched < (_PROBE_SECONDS_BEFORE_EARLY_KEY if self._is_early else _PROBE_SECONDS):
            return False
        self._probe = time, picture
        if left < _WORTH_SKIPPING_SECONDS or self._next_picture.contrast < _FADED_CONTRAST * picture.contrast:
            return False
        if abs(picture.contrast - earlier.contrast) > _STEADY_CONTRAST * picture.contrast:
            return False
        apart, shift = best_shift(earlier, picture)
        return apart < RELATED if self._is_early else apart < _SAME and shift * left / watched < _SHORT_PAN


def spikes(group: list[Coded]) -> list[int]:
    """Return the positions of packets that are much larger than those before them, as the first after a cut is."""
    sizes = [coded.packet.size for coded in group]

    def recent(count: int) -> list[int]:
        return sizes[max(count - _RECENT_FRAMES, 1) : count] or sizes[2:_RECENT_FRAMES] or [0]

    large = (count for count in range(1, len(sizes)) if sizes[count] > _SPIKE_OVER_KEY * sizes[0])
    return [count for count in large if sizes[count] > _SPIKE_OVER_RECENT * max(recent(count))]


def _busy(group: list[Coded]) -> np.ndarray:
    """Return the positions that end a run of large packets, as in a dissolve or in fast motion."""
    sizes = [coded.packet.size for coded in group]
    means = np.convolve(sizes[1:] or [0], np.full(_RECENT_FRAMES, 1 / _RECENT_FRAMES))[: len(sizes) - 1]
    limit = min(_BUSY_OVER_MEDIAN * np.median(means), _BUSY_OVER_KEY * sizes[0]) if len(means) else 0
    return 1 + np.flatnonzero(means > limit)
