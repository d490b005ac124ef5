"""Decodes as few frames as are needed to see where shots change.

Every group of pictures has its key frame decoded. The rest of the group is decoded only until the picture resembles
the next key frame, and no packet is left whose size hints at a cut.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import av
from av.video.reformatter import VideoReformatter

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video import packets
from gpu_hcp.decode.video.container import Video
from gpu_hcp.decode.video.packets import Coded
from gpu_hcp.decode.video.shot import LONGEST_SHOT_SECONDS, MAX_GROUP_BYTES, MAX_GROUP_FRAMES, SHORTEST_SHOT_SECONDS
from gpu_hcp.decode.video.thumbnails import Thumbnail, distance

_ALIKE = 0.35
_LONGEST_GAP_SECONDS = 0.51 * LONGEST_SHOT_SECONDS
"""So that each part of a long shot has a sample."""
_HINT_FRAMES, _HINT_GROWTH, _HINT_SHARE = 8, 2.0, 0.15
_REORDERED_FRAMES = 4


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
        self._decoder = video.decoder(skip_loop_filter="all")
        self.end = 0.0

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
        hints = _hints(group)
        last_hint = max((group[count].time for count in hints), default=-1)

        def is_enough(sample: Sample) -> bool:
            if not following or sample.time <= last_hint or following.time - sample.time > _LONGEST_GAP_SECONDS:
                return False
            return distance(sample.picture, following.picture) < _ALIKE

        if group[0].is_shown:
            yield key
            if len(group) == 1 or is_enough(key):
                return
        wanted = {count + step for count in hints for step in range(_REORDERED_FRAMES)}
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
            yield from packets.decode(self._decoder, coded.packet, count, count in wanted)
        yield from self._decoder.decode(None)


def _hints(group: list[Coded]) -> list[int]:
    """Return the positions of packets that are much larger than those before them, as the first after a cut is."""
    sizes = [coded.packet.size for coded in group]
    return [
        count
        for count, size in enumerate(sizes[1:], 1)
        if size > _HINT_SHARE * sizes[0]
        and size > _HINT_GROWTH * max(sizes[max(count - _HINT_FRAMES, 1) : count] or sizes[2:_HINT_FRAMES] or [size])
    ]
