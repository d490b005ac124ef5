"""Which photo a sidecar belongs to."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element

from gpu_hcp.labels.keywords import values
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS, RAW_EXTENSIONS

_FOR_EXTENSION = "{http://ns.adobe.com/photoshop/1.0/}SidecarForExtension"
_RAW_FILE_NAME = "{http://ns.adobe.com/camera-raw-settings/1.0/}RawFileName"
# A RAW file that is not taken for a photo still owns its sidecar.
_RAW = {*RAW_EXTENSIONS, ".x3f", ".raw", ".gpr", ".ori", ".arq", ".eip", ".k25", ".mdc", ".rwz"}
_DEVELOPED = set(PHOTO_EXTENSIONS) - _RAW
_KNOWN = {*_RAW, *_DEVELOPED, ".xmp"}


def is_sidecar(path: Path) -> bool:
    return path.suffix.lower() == ".xmp"


def is_raw(path: Path) -> bool:
    return path.suffix.lower() in _RAW


def stated_extension(packet: Element) -> str:
    """Of the file that a sidecar says it is for, or empty. The rest of a stated name does not follow a renaming."""
    stated = values(packet, _FOR_EXTENSION) + [name for name in values(packet, _RAW_FILE_NAME) if "." in name]
    return f".{stated[0].rpartition('.')[2].lower()}" if stated else ""


class Namesakes:
    """Photos and sidecars, by their paths without the last extension."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_stem: dict[Path, list[Path]] = {}
        for file in files:
            if file.suffix.lower() in _KNOWN:
                self._by_stem.setdefault(file.parent / file.stem, []).append(file)

    @classmethod
    def in_folder(cls, folder: str | Path) -> "Namesakes":
        """Empty if it cannot be listed. Each of its photos then fails by name."""
        with suppress(OSError):
            return cls(Path(folder, name) for name in sorted(os.listdir(folder)))
        return cls(())

    def sidecars(self, photo: Path) -> list[Path]:
        """Those whose names fit: ``a.xmp``, and then ``a.jpg.xmp``."""
        stems = dict.fromkeys([photo.parent / photo.stem, photo])
        return [file for stem in stems for file in self._by_stem.get(stem, ()) if is_sidecar(file)]

    def owners(self, sidecar: Path, stated: str) -> list[Path]:
        """The photo that it names or ``stated``; or else a RAW file; or else all of its stem, who share it."""
        stem = sidecar.parent / sidecar.stem
        if not is_sidecar(stem) and stem in self._by_stem.get(stem.parent / stem.stem, ()):
            return [stem]
        photos = [file for file in self._by_stem.get(stem, ()) if not is_sidecar(file)]
        raws = list(filter(is_raw, photos))
        if not stated:
            return raws or photos
        # Otherwise the extension has another spelling, or the RAW file was converted or is away.
        alike = [photo for photo in photos if not is_raw(photo)] if stated in _DEVELOPED else raws
        return [photo for photo in photos if photo.suffix.lower() == stated] or alike
