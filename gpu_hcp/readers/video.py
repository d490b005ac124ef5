"""Reads videos. Each shot is an item, whose photo is one of its frames."""

import os
from collections.abc import Iterator

import numpy as np

from gpu_hcp.core.errors import TransientError
from gpu_hcp.core.store import Stamp, Store
from gpu_hcp.core.urls import is_http, without_query
from gpu_hcp.decode.video import VIDEO_EXTENSIONS, Shot, find_shots, frame_jpeg, is_live_photo_clip
from gpu_hcp.readers.reader import Container, ContainerOptions, Item, NoPhotosError, Reader

_LIVE_CLIP_EXTENSIONS = (".mov", ".mp4")
_LIVE_STILL_EXTENSIONS = (".HEIC", ".JPG", ".heic", ".jpg", ".jpeg", ".JPEG", ".DNG", ".dng")
_TIME_BITS = 31


class VideoReader(Reader):
    """An item's ``offset`` identifies its frame, and its ``detail`` holds its start and its end in milliseconds."""

    extensions = VIDEO_EXTENSIONS
    holds_files = False
    is_costly_to_list = True

    def list_items(self, container: Container) -> Iterator[Item]:
        if _has_still(container.location) and is_live_photo_clip(container.stream):
            raise NoPhotosError("a Live Photo's clip")
        container.stream.seek(0)
        for start, end, frame in find_shots(container.stream, container.keep_alive):
            times = round(1000 * start) << _TIME_BITS | round(1000 * end)
            yield Item(f"t={start:.2f}", frame, container.stamp.size, times)

    def read_item(self, container: str, version: int, item: Item) -> bytes:
        stream, stamp = self.open(container, Stamp(item.size, version))
        with stream:
            if stamp.version != version:
                raise TransientError("the video was rewritten during the run")
            start, end = spans_of(np.array([item.detail]))[0].tolist()
            return frame_jpeg(stream, Shot(start, end, item.offset))

    def key_of(self, name: str) -> None:
        return None

    def cache_key(self, container: str, options: ContainerOptions) -> list[object]:
        return [_has_still(container)]


def is_video(name: str) -> bool:
    """Return whether a path or URL has a video's extension. A URL's query string is ignored."""
    return without_query(name).lower().endswith(VIDEO_EXTENSIONS)


def spans_of(details: np.ndarray) -> np.ndarray:
    """Return float64 [n, 2]: the start and the end, in seconds, of the shots with those ``detail`` numbers."""
    return np.column_stack(np.divmod(details, 1 << _TIME_BITS)) / 1000


def _has_still(video: str) -> bool:
    """Return whether a photo lies beside the video that could be the still of a Live Photo."""
    stem, extension = os.path.splitext(video)
    if extension.lower() not in _LIVE_CLIP_EXTENSIONS or is_http(video):
        return False  # A web server is asked only for what the user named, or what its pages link to.
    return any(Store.stamp(stem + still).size > 0 for still in _LIVE_STILL_EXTENSIONS)
