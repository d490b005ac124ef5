"""Decides which photo an XMP sidecar belongs to."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_hcp.decode.extensions import PHOTO_EXTENSIONS, RAW_EXTENSIONS
from gpu_hcp.decode.video import VIDEO_EXTENSIONS
from gpu_hcp.metadata.keywords import values

_FOR_EXTENSION = "{http://ns.adobe.com/photoshop/1.0/}SidecarForExtension"
_RAW_FILE_NAME = "{http://ns.adobe.com/camera-raw-settings/1.0/}RawFileName"
# This includes RAW formats that are not decoded, since such a file still owns its sidecar.
_RAW = {*RAW_EXTENSIONS, ".x3f", ".raw", ".gpr", ".ori", ".arq", ".eip", ".k25", ".mdc", ".rwz"}
_DEVELOPED = set(PHOTO_EXTENSIONS) - _RAW
_KNOWN = {*_RAW, *_DEVELOPED, *VIDEO_EXTENSIONS, ".xmp"}


def is_sidecar(path: Path) -> bool:
    return path.suffix.lower() == ".xmp"


def is_raw(path: Path) -> bool:
    return path.suffix.lower() in _RAW


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_EXTENSIONS


def stated_extension(packet: Element) -> str:
    """Return the extension of the file that a sidecar says it belongs to, or an empty string.

    The rest of the stated name is ignored, because it goes out of date when the files are renamed.
    """
    stated = values(packet, _FOR_EXTENSION) + [name for name in values(packet, _RAW_FILE_NAME) if "." in name]
    return f".{stated[0].rpartition('.')[2].lower()}" if stated else ""


class Namesakes:
    """Groups photos and sidecars by their paths without the last extension."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_stem: dict[Path, list[Path]] = {}
        for file in files:
            if file.suffix.lower() in _KNOWN:
                self._by_stem.setdefault(file.parent / file.stem, []).append(file)

    @classmethod
    def in_folder(cls, folder: str | Path) -> "Namesakes":
        """Group a folder's files. If it cannot be listed, the result is empty, and each photo reports its own error."""
        with suppress(OSError):
            return cls(Path(folder, name) for name in sorted(os.listdir(folder)))
        return cls(())

    def sidecars(self, photo: Path) -> list[Path]:
        """Return the sidecars whose names fit the photo ``a.jpg``: first ``a.xmp``, then ``a.jpg.xmp``."""
        stems = dict.fromkeys([photo.parent / photo.stem, photo])
        return [file for stem in stems for file in self._by_stem.get(stem, ()) if is_sidecar(file)]

    def owners(self, sidecar: Path, stated: str) -> list[Path]:
        """Return the photos that a sidecar belongs to. ``stated`` is its ``stated_extension``.

        That is the photo that its file name or ``stated`` identifies; or else the RAW files with its stem; or else all
        photos with its stem, which then share it. A video owns it only if it is stated, or if there is no photo.
        """
        stem = sidecar.parent / sidecar.stem
        if not is_sidecar(stem) and stem in self._by_stem.get(stem.parent / stem.stem, ()):
            return [stem]
        files = [file for file in self._by_stem.get(stem, ()) if not is_sidecar(file)]
        videos = list(filter(is_video_file, files))
        photos = [file for file in files if file not in videos]
        if stated in VIDEO_EXTENSIONS:
            return [video for video in videos if video.suffix.lower() == stated] or videos
        raws = list(filter(is_raw, photos))
        if not stated:
            return raws or photos or videos
        # If no photo has the stated extension, it has another spelling, or the RAW file was converted or removed.
        alike = [photo for photo in photos if not is_raw(photo)] if stated in _DEVELOPED else raws
        return [photo for photo in photos if photo.suffix.lower() == stated] or alike
