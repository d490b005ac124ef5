"""Reads a video's packets with their times, and finds a frame again by its address.

An address is a key frame's anchor, which is what to seek to, and a count of packets from there.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import av
from av.video.codeccontext import VideoCodecContext

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video.container import Video
from gpu_hcp.decode.video.shot import MAX_FRAMES, MAX_GROUP_FRAMES, MAX_SECONDS

_ANCHOR_BIAS = 1 << 47
_COUNT_BITS = MAX_GROUP_FRAMES.bit_length()
_BROADCAST_FORMATS = ("mpegts", "mpeg")
"""Their clocks may jump where recordings were joined, so their anchors are byte positions and not timestamps."""
_PACKETS_PER_FRAME = 10
"""The other tracks' packets count towards the limit on frames at this rate."""
_CLOCK_JUMP_SECONDS, _MISSING_SECONDS = 10, 1


class Coded(NamedTuple):
    """A frame that has not been decoded."""

    packet: av.Packet
    time: float
    end: float
    is_shown: bool
    """False if an edit list leaves it out."""
    anchor: int | None
    """None unless decoding can start here."""


def coded_frames(video: Video, keep_alive: Callable[[], None]) -> Iterator[Coded]:
    """Yield the track's frames in decoding order, and enforce the limits on their number and duration."""
    track, tick = video.track, float(video.track.time_base or 0)
    usual_duration = 1 / float(track.guessed_rate or 25)
    offset = -(video.container.start_time or 0) / av.time_base
    _check_length(track.frames, float(track.duration or 0) * tick if video.format == "mov" else 0)
    count, time, end = 0, -usual_duration, 0.0
    last_dts = None
    for packet in _all_packets(video):
        keep_alive()
        if packet.stream_index != track.index or not packet.size:
            continue
        if video.format in _BROADCAST_FORMATS and packet.dts is not None:
            if last_dts is not None and not 0 <= (packet.dts - last_dts) * tick < _CLOCK_JUMP_SECONDS:
                offset = end - (_timestamp(packet) or 0) * tick
            last_dts = packet.dts
        timestamp = _timestamp(packet)
        time = time + usual_duration if timestamp is None else timestamp * tick + offset
        stop = time + (max(packet.duration or 0, 0) * tick or usual_duration)
        count, end = count + 1, max(end, stop)
        _check_length(count, end)
        is_shown, anchor = not packet.is_discard and stop > 0, _anchor(video, packet)
        yield Coded(packet, max(time, 0), stop, is_shown, anchor)


def _all_packets(video: Video) -> Iterator[av.Packet]:
    """Yield the packets of every track. Raise an error if they end early, as Matroska's do silently at damage."""
    end = 0.0
    for count, packet in enumerate(video.container.demux()):
        _check_length(count // _PACKETS_PER_FRAME, 0)
        if packet.pts is not None:
            end = max(end, (packet.pts + (packet.duration or 0)) * float(packet.time_base or 0))
        yield packet
    stated = (video.container.duration or 0) / av.time_base
    if video.format == "matroska" and end < stated - _MISSING_SECONDS:
        raise InputError(f"the video is damaged or cut short: it ends after {end:.1f} of {stated:.1f} seconds")


def _check_length(frames: int, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise InputError(f"the video is longer than the limit of {MAX_SECONDS / 3600:g} hours")
    if frames > MAX_FRAMES:
        raise InputError(f"the video has more frames than the limit of {MAX_FRAMES:,}")


def _timestamp(packet: av.Packet) -> int | None:
    return packet.dts if packet.pts is None else packet.pts


def _anchor(video: Video, packet: av.Packet) -> int | None:
    if not packet.is_keyframe:
        return None
    anchor = packet.pos if video.format in _BROADCAST_FORMATS else _timestamp(packet)
    return anchor if anchor is not None and abs(anchor) < _ANCHOR_BIAS else None


def address(anchor: int, count: int) -> int:
    """Return the address of the frame that is ``count`` packets after a key frame."""
    return (anchor + _ANCHOR_BIAS) << _COUNT_BITS | count


def decode(decoder: VideoCodecContext, packet: av.Packet, count: int, is_wanted: bool) -> list[av.VideoFrame]:
    """Decode a packet, unless it is neither wanted nor referred to. Its frame will have ``count`` as its ``pts``."""
    if packet.is_discard:
        packet = av.Packet(bytes(packet))  # Without the flag, for which the decoder would withhold the frame.
    packet.pts = count
    decoder.skip_frame = "DEFAULT" if is_wanted else "NONREF"
    return decoder.decode(packet)


def frame_at(video: Video, frame_address: int) -> av.VideoFrame:
    """Decode the frame with this address."""
    anchor, wanted = divmod(frame_address, 1 << _COUNT_BITS)
    packets, decoder = _packets_from(video, anchor - _ANCHOR_BIAS), video.decoder()
    frames = chain.from_iterable(
        decode(decoder, packet, count, count == wanted) for count, packet in enumerate(islice(packets, wanted + 1))
    )
    for frame in chain(frames, _drained(decoder)):
        if frame.pts == wanted:
            return frame
    raise InputError("the video is damaged, or has changed: a shot's frame cannot be decoded")


def _drained(decoder: VideoCodecContext) -> Iterator[av.VideoFrame]:
    yield from decoder.decode(None)


def _packets_from(video: Video, anchor: int) -> Iterator[av.Packet]:
    """Yield the packets from a key frame on. Containers seek inexactly, so a miss is retried from further back."""
    by_bytes = video.format in _BROADCAST_FORMATS
    step = 1 << 16 if by_bytes else int(1 / (video.track.time_base or 1))
    for target in (anchor, anchor - step, anchor - 30 * step, min(anchor, 0)):
        try:
            video.container.seek(
                max(target, 0) if by_bytes else target, stream=video.track, unsupported_byte_offset=by_bytes
            )
        except av.FFmpegError:
            continue
        packets = (packet for packet in video.container.demux(video.track) if packet.size)
        for packet in packets:
            found = _anchor(video, packet)
            if found == anchor:
                return chain([packet], packets)
            if found is not None and found > anchor:
                break
    return iter(())
