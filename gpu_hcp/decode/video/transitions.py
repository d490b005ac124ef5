"""Finds cuts, fades and dissolves, from the samples within a second or so of each."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter
from statistics import median
from typing import NamedTuple

from gpu_hcp.decode.video.sampling import Sample
from gpu_hcp.decode.video.shot import SHORTEST_SHOT_SECONDS
from gpu_hcp.decode.video.stopping import GAP_SECONDS, RELATED
from gpu_hcp.decode.video.thumbnails import blend_error, differ_only_in_light, distance

_CUT, _CUT_OVER_MOTION, _NEIGHBOURS = 0.45, 1.7, 3
"""A cut is a distance between successive samples that is large, both in itself and beside its neighbours."""
_FADE_CONTRAST = 0.25
_DISSOLVE_DISTANCE, _DISSOLVE_ERROR = 0.55, 0.4
_DISSOLVE_REACHES, _DISSOLVE_STEP = (0.25, 0.5, 1.0), 0.09
"""In seconds: how far to either side the two pictures are taken, and how often that is tried."""
_CONTEXT_SECONDS, _CONTEXT_SAMPLES = 1.0, 256
_TIME = attrgetter("time")


class Moment(NamedTuple):
    """What is known about a sample, without its picture."""

    time: float
    address: int
    cost: int
    contrast: float
    is_blank: bool
    follows_cut: bool
    depth: float
    """Above 0 near the middle of a fade or a dissolve, and highest at the middle."""
    reach: float
    """How many seconds that transition may extend to either side."""


def moments_of(samples: Iterable[Sample]) -> Iterator[Moment]:
    """Yield a moment for each sample."""
    tried = -_DISSOLVE_STEP
    for window, at in _in_context(samples):
        sample, picture, reach = window[at], window[at].picture, _DISSOLVE_REACHES[1]
        depth = _fade_depth(window, at)
        if not depth and sample.time - tried >= _DISSOLVE_STEP:
            tried, (depth, reach) = sample.time, _dissolve_depth(window, at)
        yield Moment(*sample[:3], picture.contrast, picture.is_blank, _follows_cut(window, at), depth, reach)


def _in_context(samples: Iterable[Sample]) -> Iterator[tuple[list[Sample], int]]:
    """Yield the samples around each sample, and its position among them. The others are not kept."""
    window: list[Sample] = []
    at = 0
    for sample in samples:
        window.append(sample)
        while (ahead := len(window) - at) > _NEIGHBOURS + 1 and (
            sample.time - window[at].time > _CONTEXT_SECONDS or ahead > _CONTEXT_SAMPLES
        ):
            yield window, at
            at += 1
            while at > _NEIGHBOURS + 1 and (
                window[at].time - window[1].time > _CONTEXT_SECONDS or at > _CONTEXT_SAMPLES
            ):
                del window[0]
                at -= 1
    for rest in range(at, len(window)):
        yield window, rest


def _around(window: list[Sample], at: int, seconds: float) -> tuple[int, int]:
    """Return the positions of the nearest samples that are at least this far before and after, or of the ends."""
    first = bisect_right(window, window[at].time - seconds, key=_TIME) - 1
    return max(first, 0), min(bisect_left(window, window[at].time + seconds, key=_TIME), len(window) - 1)


def _follows_cut(window: list[Sample], at: int) -> bool:
    def apart(first: int, second: int) -> float:
        return distance(window[first].picture, window[second].picture)

    def is_gap(second: int) -> bool:
        return window[second].time - window[second - 1].time > GAP_SECONDS

    if not at or (step := apart(at - 1, at)) < (RELATED if is_gap(at) else _CUT):
        return False
    if differ_only_in_light(window[at - 1].picture, window[at].picture):
        return False
    for side in (range(max(at - _NEIGHBOURS, 1), at), range(at + 1, min(at + _NEIGHBOURS + 1, len(window)))):
        # A step over a gap says nothing about motion: the samples may be slides.
        motion = [0 if is_gap(n) else apart(n - 1, n) for n in side]
        if motion and step < _CUT_OVER_MOTION * median(motion):
            return False
    # After a flash, the picture from before it soon returns.
    first = bisect_right(window, window[at].time - 0.99 * SHORTEST_SHOT_SECONDS, key=_TIME)
    last = bisect_left(window, window[at].time + 0.99 * SHORTEST_SHOT_SECONDS, key=_TIME)
    pairs = [(at - 1, n) for n in range(at + 1, last)] + [(n - 1, at) for n in range(max(first, 1), at)]
    return all(apart(*pair) > _CUT * 0.8 for pair in pairs)


def _fade_depth(window: list[Sample], at: int) -> float:
    """Return 1 or more where the picture is blank, or has far less contrast than both before and after. Else 0."""
    first, last = _around(window, at, _CONTEXT_SECONDS)
    picture = window[at].picture
    peak = min(max(s.picture.contrast for s in side) for side in (window[first : at + 1], window[at : last + 1]))
    is_fade = picture.is_blank or picture.contrast + 1 < _FADE_CONTRAST * peak
    return 1 + 1 / (1 + picture.contrast) if is_fade else 0


def _dissolve_depth(window: list[Sample], at: int) -> tuple[float, float]:
    """Return how well the picture is a mix of two different ones from before and after, and how far off they are."""
    best = (0.0, 0.0)
    for reach in _DISSOLVE_REACHES:
        before, after = (window[n].picture for n in _around(window, at, reach))
        if distance(before, after) < _DISSOLVE_DISTANCE:
            continue
        if all(distance(end, window[at].picture) > _DISSOLVE_DISTANCE / 2 for end in (before, after)):
            best = max(best, (_DISSOLVE_ERROR - blend_error(before, window[at].picture, after), reach))
    return best
