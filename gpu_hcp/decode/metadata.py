"""When and where a photo was taken, from the EXIF, XMP and IPTC inside it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from PIL import Image, ImageFile, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base

_Found = TypeVar("_Found")
_MOMENT = re.compile(
    r"(\d{4})(?:[-:/.]?(\d\d)(?:[-:/.]?(\d\d)"
    r"(?:[T ]+(\d\d):?(\d\d)(?::?(\d\d))?(?:[.,]\d+)? ?(?:(Z)|([+-]\d\d):?(\d\d))?)?)?)?",
    re.ASCII,
)
_XMP_DEGREES = re.compile(r"([\d.]+),([\d.]+)(?:,([\d.]+))?([NSEW])")
_IPTC_DATE, _IPTC_TIME = (2, 55), (2, 60)


class Capture(NamedTuple):
    taken: str | None = None
    """ISO 8601, to the second, by the camera's clock. It has an offset only if the camera wrote one."""
    position: tuple[float, float] | None = None
    """Degrees north and east."""

    def or_else(self, other: "Capture") -> "Capture":
        return Capture(self.taken or other.taken, self.position or other.position)


UNKNOWN = Capture()


def capture_of(image: Image.Image) -> Capture:
    """A field that is damaged, or blank as from a camera whose clock was never set, is passed over."""
    exif, gps = (_quietly(partial(_directory, image, tag)) or {} for tag in (IFD.Exif, IFD.GPSInfo))
    packet = image.info.get("xmp") or b""
    xmp = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    moments = (_quietly(partial(_iso, text)) for text in _moments(image, exif, gps, xmp) if text)
    position = _quietly(partial(_exif_position, gps)) or _quietly(partial(_xmp_position, xmp))
    return Capture(next(filter(None, moments), None), position)


def _moments(image: Image.Image, exif: Mapping[int, Any], gps: Mapping[int, Any], xmp: str) -> Iterator[Any]:
    """The most trusted first. EXIF's plain DateTime is not among them: it is when the file was last edited."""
    yield _exif_moment(exif, Base.DateTimeOriginal, Base.OffsetTimeOriginal)
    # TIFF/EP, which many RAW files follow, has it in the first directory.
    yield _quietly(lambda: _exif_moment(image.getexif(), Base.DateTimeOriginal, Base.OffsetTimeOriginal))
    yield _property(xmp, "exif:DateTimeOriginal")
    yield _property(xmp, "photoshop:DateCreated")
    yield _quietly(partial(_iptc_moment, image))
    yield _exif_moment(exif, Base.DateTimeDigitized, Base.OffsetTimeDigitized)
    yield _property(xmp, "xmp:CreateDate")
    yield _quietly(partial(_gps_moment, gps))
    yield _property(xmp, "exif:GPSTimeStamp")


def _quietly(read: Callable[[], _Found]) -> _Found | None:
    with suppress(Exception):  # Damaged metadata raises errors of many types, and does not spoil the picture.
        return read()
    return None


def _directory(image: Image.Image, tag: int) -> Mapping[int, Any]:
    return image.getexif().get_ifd(tag)


def _text(value: Any) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip("\0 ")


def _property(xmp: str, name: str) -> str:
    """XMP writes a simple value as an attribute or as an element."""
    match = re.search(rf"""{name}(?:\s*=\s*["']|(?:\s[^<>]{{0,200}})?>)\s*([^"'<]{{0,64}})""", xmp) if xmp else None
    return match[1].strip() if match else ""


def _exif_moment(exif: Mapping[int, Any], moment: int, offset: int) -> str:
    return _text(exif.get(moment)) + _text(exif.get(offset))


def _iptc_moment(image: Image.Image) -> str:
    fields = (isinstance(image, ImageFile.ImageFile) and IptcImagePlugin.getiptcinfo(image)) or {}
    return f"{_text(fields[_IPTC_DATE])} {_text(fields.get(_IPTC_TIME))}"


def _gps_moment(gps: Mapping[int, Any]) -> str:
    clock = ":".join(f"{int(part):02}" for part in gps.get(GPS.GPSTimeStamp, ()))
    return f"{_text(gps[GPS.GPSDateStamp])} {clock}Z"


def _iso(text: str) -> str | None:
    """An archive may know only the year, or the month. Raises ValueError for a moment that does not exist."""
    if not (match := _MOMENT.match(text)):
        return None
    year, month, day, hour, minute, second, utc, hours, minutes = match.groups()
    moment = "-".join(filter(None, (year, month, day)))
    datetime(int(year), int(month or 1), int(day or 1))
    if hour:
        moment += f"T{hour}:{minute}:{second or '00'}" + (utc or (f"{hours}:{minutes}" if hours else ""))
        datetime.fromisoformat(moment)
    return moment


def _exif_position(gps: Mapping[int, Any]) -> tuple[float, float] | None:
    north = _degrees(gps[GPS.GPSLatitude], _text(gps.get(GPS.GPSLatitudeRef)))
    return _on_earth(north, _degrees(gps[GPS.GPSLongitude], _text(gps.get(GPS.GPSLongitudeRef))))


def _xmp_position(xmp: str) -> tuple[float, float] | None:
    north, east = (_XMP_DEGREES.match(_property(xmp, f"exif:GPS{name}")) for name in ("Latitude", "Longitude"))
    if not (north and east):
        return None
    return _on_earth(*(_degrees(tuple(filter(None, each.groups()[:3])), each[4]) for each in (north, east)))


def _degrees(parts: Any, side: str) -> float:
    """From degrees, minutes and seconds, or as many of them as there are."""
    value = sum(float(part) / 60**place for place, part in enumerate(parts if isinstance(parts, tuple) else [parts]))
    return -abs(value) if side[:1].upper() in ("S", "W") else value


def _on_earth(north: float, east: float) -> tuple[float, float] | None:
    """A receiver with no fix writes zeros."""
    return (round(north, 8), round(east, 8)) if abs(north) <= 90 and abs(east) <= 180 and (north or east) else None
