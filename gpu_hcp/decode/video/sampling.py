"""Decodes as few frames as are needed to see where shots change.

Every group of pictures has its key frame decoded. The rest is decoded only as far as ``stopping`` asks, without the
loop filter, and without the frames that no other refers to.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av
from av.video.reformatter import VideoReformatter

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video import packets
from gpu_hcp.decode.video.container import Video
from gpu_hcp.decode.video.packets import Coded
from gpu_hcp.decode.video.shot import (
    MAX_DECODED_PIXELS,
    MAX_DECODED_PIXELS_PER_BYTE,
    MAX_GROUP_BYTES,
    MAX_GROUP_FRAMES,
    SHORTEST_SHOT_SECONDS,
)
from gpu_hcp.decode.video.stopping import StoppingRule, spikes
from gpu_hcp.decode.video.thumbnails import Thumbnail

_EARLY = 0.9
"""A key frame is early if it ends a group that is shorter than this share of the longest."""
_REORDERED_FRAMES = 4
"""This many are all decoded from a spike on, since the cut may be at a B-frame that is stored later."""


class Sample(NamedTuple):
    """A decoded frame."""

    time: float
    address: int
    cost: int
    """How many packets after its key frame it is."""
    picture: Thumbnail


class Sampler:
    """Yields a video's samples in order of time. Afterwards, ``end`` is the video's duration."""

    def __init__(self, video: Video, keep_alive: Callable[[], None]) -> None:
        self._video, self._keep_alive, self._scaler = video, keep_alive, VideoReformatter()
        self._decoder = video.decoder(threads=2, skip_loop_filter="all")
        self.end, self._most_frames, self._most_seconds = 0.0, 0, 0.0
        self._pixels_left = MAX_DECODED_PIXELS + MAX_DECODED_PIXELS_PER_BYTE * video.file.size

    def __iter__(self) -> Iterator[Sample]:
        time = 0.0
        for sample in self._samples():
            time = max(time, sample.time)  # AVI has only decoding times.
            yield sample._replace(time=time)

    def _samples(self) -> Iterator[Sample]:
        group: list[Coded] = []
        key, size = None, 0
        for coded in packets.coded_frames(self._video, self._keep_alive):
            if coded.is_shown:
                self.end = max(self.end, coded.end)
            is_due = coded.anchor is not None and (not group or coded.time - group[0].time >= SHORTEST_SHOT_SECONDS)
            if is_due and (following := next(self._decoded([coded], {0}), None)):
                if key:
                    yield from self._of_group(group, key, following if coded.is_shown else None)
                group, key, size = [], following, 0
            if key:
                group.append(coded)
                size += coded.packet.size
            if len(group) > MAX_GROUP_FRAMES or size > MAX_GROUP_BYTES:
                raise InputError(
                    f"the video's key frames are further apart than the limit of {MAX_GROUP_FRAMES:,} frames or "
                    f"{MAX_GROUP_BYTES >> 20} MiB"
                )
        if key:
            yield from self._of_group(group, key, None)

    def _of_group(self, group: list[Coded], key: Sample, following: Sample | None) -> Iterator[Sample]:
        rule = None
        if following:
            frames, seconds = len(group), following.time - key.time
            is_early = frames < _EARLY * self._most_frames and seconds < _EARLY * self._most_seconds
            self._most_frames, self._most_seconds = max(self._most_frames, frames), max(self._most_seconds, seconds)
            rule = StoppingRule(group, following.time, following.picture, is_early)

        def is_enough(sample: Sample) -> bool:
            return rule is not None and rule.is_enough(sample.time, sample.picture, sample is key)

        if group[0].is_shown:
            yield key
            if len(group) == 1 or is_enough(key):
                return
        wanted = {count + step for count in spikes(group) for step in range(_REORDERED_FRAMES)}
        for sample in self._decoded(group, wanted | {0}):
            if sample.cost and group[sample.cost].is_shown:
                yield sample
                if is_enough(sample):
                    return

    def _decoded(self, group: list[Coded], wanted: set[int]) -> Iterator[Sample]:
        """Yield the frames that are wanted, or that others refer to."""
        for frame in self._frames(group, wanted):
            count = frame.pts
            if count is not None and 0 <= count < len(group):
                address = packets.address(group[0].anchor or 0, count)
                yield Sample(group[count].time, address, count, Thumbnail(frame, self._scaler))

    def _frames(self, group: Iterable[Coded], wanted: set[int]) -> Iterator[av.VideoFrame]:
        self._decoder.flush_buffers()
        for count, coded in enumerate(group):
            self._keep_alive()
            self._pixels_left -= self._decoder.width * self._decoder.height
            if self._pixels_left < 0:
                raise InputError(
                    f"the video needs more decoding than the limit of {MAX_DECODED_PIXELS:,} pixels, and "
                    f"{MAX_DECODED_PIXELS_PER_BYTE:,} for each byte of the file"
                )
            yield from packets.decode(self._decoder, coded.packet, count, count in wanted)
        yield from self._decoder.decode(None)
