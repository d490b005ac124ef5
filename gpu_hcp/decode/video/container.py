"""Opens a video so that FFmpeg reads that one stream and nothing else, and turns its errors into ours."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video.shot import MAX_PIXELS

FORMATS = ("mov", "matroska", "avi", "mpegts", "mpeg", "asf", "flv")
"""FFmpeg's names of the allowed containers. Playlists, such as hls, dash and concat, are not among them."""
DECODERS = (
    *("h264", "hevc", "libdav1d", "vp8", "vp9", "prores", "dnxhd", "ffv1", "mjpeg", "dvvideo", "rawvideo"),
    *(
        "mpeg1video",
        "mpeg2video",
        "mpeg4",
        "msmpeg4",
        "msmpeg4v2",
        "h263",
        "flv",
        "vp6f",
        "wmv1",
        "wmv2",
        "wmv3",
        "vc1",
    ),
)
_DECODER_OPTIONS = {"codec_whitelist": ",".join(DECODERS), "max_pixels": str(MAX_PIXELS)}
_OPTIONS = {
    **_DECODER_OPTIONS,
    "format_whitelist": ",".join(FORMATS),
    "protocol_whitelist": "none",
    "enable_drefs": "0",
}
_UNREADABLE = (
    "not a video, or one that is damaged or cut short (MP4, QuickTime, Matroska, WebM, AVI, MPEG, WMV and FLV are "
    "read, and playlists are not)"
)


class Video(NamedTuple):
    """An open video file."""

    container: InputContainer
    track: VideoStream
    file: "GuardedFile"

    @property
    def format(self) -> str:
        """One of ``FORMATS``."""
        return self.container.format.name.partition(",")[0]

    def decoder(self, threads: int = 1, **options: str) -> VideoCodecContext:
        """Return the track's decoder. The arguments apply if it has not been used yet."""
        decoder = self.track.codec_context
        if not decoder.is_open:
            decoder.options, decoder.thread_count = {**_DECODER_OPTIONS, **options}, threads
            decoder.thread_type = "FRAME"
        return decoder


class GuardedFile:
    """Hides a stream's name from FFmpeg, and keeps the stream's error, which FFmpeg may take for the file's end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0
        self.size = stream.seek(0, io.SEEK_END)
        self.error: Exception | None = None

    def read(self, count: int) -> bytes:
        data = self.read_at(self._position, count)
        self._position += len(data)
        return data

    def read_at(self, position: int, count: int) -> bytes:
        if self.error or position >= self.size:
            return b""
        try:
            if self._stream.tell() != position:
                self._stream.seek(position)
            return self._stream.read(min(count, self.size - position))
        except Exception as error:
            self.error = error
            return b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 1 << 63:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


@contextmanager
def open_video(stream: IO[bytes]) -> Iterator[Video]:
    """Open the main video track. FFmpeg's errors, also those within the block, become ``InputError``."""
    file = GuardedFile(stream)
    try:
        with _container(file) as container:
            yield Video(container, _main_track(container), file)
    except av.FFmpegError as error:
        raise InputError(f"the video is damaged ({error.strerror})") from error
    finally:
        if file.error:
            raise file.error


def _container(file: Any) -> InputContainer:
    try:
        return av.open(file, "r", options=_OPTIONS, metadata_errors="replace")
    except av.FFmpegError as error:
        raise InputError(_UNREADABLE) from error


def _main_track(container: InputContainer) -> VideoStream:
    tracks = [track for track in container.streams.video if not track.disposition & Disposition.attached_pic]
    if not tracks:
        raise InputError("the file has sound but no video" if container.streams.audio else _UNREADABLE)
    allowed = [track for track in tracks if track.codec_context and track.codec_context.name in DECODERS]
    if not allowed:
        name = tracks[0].codec_context.name if tracks[0].codec_context else "unknown"
        raise InputError(f"the video's codec ({name}) is not supported")
    track = max(allowed, key=lambda track: (bool(track.disposition & Disposition.default), track.width * track.height))
    if track.width * track.height > MAX_PIXELS:
        raise InputError(
            f"the video's frames of {track.width}x{track.height} exceed the limit of {MAX_PIXELS:,} pixels"
        )
    return track
