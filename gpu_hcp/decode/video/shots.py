"""Divides a video into shots, and chooses a frame for each."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video.container import Video
from gpu_hcp.decode.video.sampling import Sampler
from gpu_hcp.decode.video.shot import LONGEST_SHOT_SECONDS, MAX_SHOTS, SHORTEST_SHOT_SECONDS, Shot
from gpu_hcp.decode.video.transitions import Moment, moments_of
from gpu_hcp.decode.video.truncation import check_complete

_SAME_TRANSITION_SECONDS = 0.6
_SETTLING_SECONDS = 0.15
"""After a cut with no key frame, an encoder takes a few frames to regain its quality."""
_CLEAR_CONTRAST = 0.75
"""A frame with less than this share of its shot's best contrast may be part of a fade."""


def shots_of(video: Video, keep_alive: Callable[[], None]) -> list[Shot]:
    """Return the video's shots."""
    check_complete(video)
    sampler, moments, cuts = Sampler(video, keep_alive), [], 0
    for moment in moments_of(sampler):
        moments.append(moment)
        _check_count(cuts := cuts + moment.follows_cut)
    if not moments:
        raise InputError("the video is damaged: no frame can be decoded")
    end = max(sampler.end, moments[-1].time + 0.01)
    shots = [shot for span in _spans(moments, end) for shot in _parts(*span)]
    _check_count(len(shots))
    return shots


def _check_count(shots: int) -> None:
    if shots > MAX_SHOTS:
        raise InputError(f"the video has more shots than the limit of {MAX_SHOTS:,}")


def _changes(moments: list[Moment]) -> list[int]:
    """Return the positions of the cuts, and of the middles of the fades and dissolves that are not next to a cut."""
    cuts = [n for n, moment in enumerate(moments) if moment.follows_cut]
    cut_times = [moments[n].time for n in cuts]
    runs: list[list[int]] = []
    for n, moment in enumerate(moments):
        if moment.depth > 0:
            if not runs or moment.time - moments[runs[-1][-1]].time > _SAME_TRANSITION_SECONDS:
                runs.append([])
            runs[-1].append(n)
    middles = []
    for run in runs:
        first, last = moments[run[0]].time - SHORTEST_SHOT_SECONDS, moments[run[-1]].time + SHORTEST_SHOT_SECONDS
        is_inside = run[0] > 0 and run[-1] < len(moments) - 1
        if is_inside and bisect_left(cut_times, first) == bisect_left(cut_times, last):
            middles.append(max(run, key=lambda n: moments[n].depth))
    return sorted({*cuts, *middles})


def _spans(moments: list[Moment], end: float) -> Iterator[tuple[list[Moment], float, float]]:
    """Yield each shot's moments, start and end. What is blank or too short joins the shot before, or the first."""
    times, starts = [moment.time for moment in moments] + [end], []
    for first, stop in pairwise([0, *_changes(moments), len(moments)]):
        is_long = times[stop] - times[first] > 0.99 * SHORTEST_SHOT_SECONDS
        if is_long and not all(moment.is_blank for moment in moments[first:stop]):
            starts.append(first)
    for first, stop in pairwise([0, *starts[1:], len(moments)]):
        yield moments[first:stop], times[first] if first else 0.0, times[stop]


def _parts(moments: list[Moment], start: float, end: float) -> Iterator[Shot]:
    """Yield the shot, in equal parts if it is long. A part with nothing to show joins its neighbour."""
    count = math.ceil((end - start) / LONGEST_SHOT_SECONDS - 0.001) or 1
    length = (end - start) / count
    shown = [moment for moment in moments if not moment.is_blank] or moments[:1]
    parts = {n: list(part) for n, part in groupby(shown, lambda m: min(int((m.time - start) / length), count - 1))}
    edges = [start, *(start + n * length for n in list(parts)[1:]), end]
    for part, (first, last) in zip(parts.values(), pairwise(edges), strict=True):
        yield Shot(round(first, 3), round(last, 3), _best(part, first, last).address)


def _best(moments: list[Moment], start: float, end: float) -> Moment:
    """Return a moment that is clear of transitions: the key frame nearest the middle, or else the cheapest to reach."""
    middle = (start + end) / 2
    gradual = [moment for moment in moments if moment.depth > 0]
    first = max([start, *(moment.time + moment.reach for moment in gradual if moment.time < middle)])
    last = min([end, *(moment.time - moment.reach for moment in gradual if moment.time >= middle)])
    clear = [moment for moment in moments if first <= moment.time <= last] or moments
    contrast = _CLEAR_CONTRAST * max(moment.contrast for moment in clear)

    def drawbacks(moment: Moment) -> tuple[bool, bool, int, float]:
        is_coarse = moment.cost > 0 and moment.time < start + _SETTLING_SECONDS
        return moment.contrast < contrast, is_coarse, moment.cost, abs(moment.time - middle)

    return min(clear, key=drawbacks)
