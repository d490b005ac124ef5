"""Divides a video into shots, and chooses a frame for each."""

from collections.abc import Callable
from itertools import pairwise

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video.container import Video
from gpu_hcp.decode.video.sampling import Sampler
from gpu_hcp.decode.video.shot import SHORTEST_SHOT_SECONDS, Shot
from gpu_hcp.decode.video.thumbnails import distance


def shots_of(video: Video, keep_alive: Callable[[], None]) -> list[Shot]:
    """Return the video's shots."""
    sampler = Sampler(video, keep_alive)
    samples = list(sampler)
    if not samples:
        raise InputError("the video is damaged: no frame can be decoded")
    starts = [samples[0]._replace(time=0.0)]
    for before, after in pairwise(samples):
        if after.time - starts[-1].time >= SHORTEST_SHOT_SECONDS and distance(before.picture, after.picture) > 0.5:
            starts.append(after)
    ends = [sample.time for sample in starts[1:]] + [sampler.end]
    return [Shot(round(s.time, 3), round(end, 3), s.address) for s, end in zip(starts, ends, strict=True)]
