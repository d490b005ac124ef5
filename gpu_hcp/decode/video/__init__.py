"""Finds a video's shots, and gives a frame of each as a photo. PyAV is imported on first use.

Each function takes a seekable stream, and lets its errors pass. ``InputError`` is for a video that is damaged, of a
kind that is not allowed, or past a limit in ``shot.py``.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import IO

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.video.shot import Shot

__all__ = ["VIDEO_EXTENSIONS", "Shot", "find_shots", "frame_jpeg", "is_live_photo_clip"]

VIDEO_EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi"),
    *(".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob", ".wmv", ".asf", ".flv"),
)


def find_shots(stream: IO[bytes], keep_alive: Callable[[], None] = lambda: None) -> list[Shot]:
    """Return the shots, which cover the video from 0 without gaps. ``keep_alive`` is called as work progresses."""
    from gpu_hcp.decode.video import container, shots

    with container.open_video(stream) as video:
        return shots.shots_of(video, keep_alive)


def frame_jpeg(stream: IO[bytes], shot: Shot) -> bytes:
    """Return the shot's frame as an upright sRGB JPEG, with the video's date and position in its EXIF."""
    from gpu_hcp.decode.video import container, still

    with container.open_video(stream) as video:
        return still.jpeg_of(video, shot)


def is_live_photo_clip(stream: IO[bytes]) -> bool:
    """Return whether a video that is named like a photo beside it is its moving part. A damaged one is not."""
    from gpu_hcp.decode.video import container, metadata

    with suppress(InputError), container.open_video(stream) as video:
        return metadata.is_live_photo_clip(video)
    return False
