"""Finds when and where a photo was taken, in its embedded EXIF, XMP and IPTC."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from PIL import Image, ImageFile, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base

_Value = TypeVar("_Value")
_TIMESTAMP = re.compile(
    r"(\d{4})(?:[-:/.]?(\d\d)(?:[-:/.]?(\d\d)"
    r"(?:[T ]+(\d\d):?(\d\d)(?::?(\d\d))?(?:[.,]\d+)? ?(?:(Z)|([+-]\d\d):?(\d\d))?)?)?)?",
    re.ASCII,
)
_XMP_DEGREES = re.compile(r"([\d.]+),([\d.]+)(?:,([\d.]+))?([NSEW])")
_IPTC_DATE, _IPTC_TIME = (2, 55), (2, 60)


class Capture(NamedTuple):
    """When and where a photo was taken, as far as that is known."""

    taken: str | None = None
    """ISO 8601, to the second, by the camera's clock. It has an offset only if the camera wrote one."""
    position: tuple[float, float] | None = None
    """Degrees north and east."""

    def or_else(self, other: "Capture") -> "Capture":
        """Fill in the missing fields from ``other``."""
        return Capture(self.taken or other.taken, self.position or other.position)


UNKNOWN = Capture()


def capture_of(image: Image.Image) -> Capture:
    """Return the date and position. Damaged fields are skipped, as are blank ones from a camera with no clock set."""
    exif, gps = (_or_none(partial(_directory, image, tag)) or {} for tag in (IFD.Exif, IFD.GPSInfo))
    packet = image.info.get("xmp") or b""
    xmp = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    timestamps = (_or_none(partial(_iso, text)) for text in _timestamps(image, exif, gps, xmp) if text)
    position = _or_none(partial(_exif_position, gps)) or _or_none(partial(_xmp_position, xmp))
    return Capture(next(filter(None, timestamps), None), position)


def _timestamps(image: Image.Image, exif: Mapping[int, Any], gps: Mapping[int, Any], xmp: str) -> Iterator[Any]:
    """Yield candidate timestamps, most trusted first. EXIF's DateTime is left out, as it is the last edit's time."""
    yield _exif_timestamp(exif, Base.DateTimeOriginal, Base.OffsetTimeOriginal)
    # TIFF/EP, which many RAW files follow, has it in the first directory.
    yield _or_none(lambda: _exif_timestamp(image.getexif(), Base.DateTimeOriginal, Base.OffsetTimeOriginal))
    yield _xmp_property(xmp, "exif:DateTimeOriginal")
    yield _xmp_property(xmp, "photoshop:DateCreated")
    yield _or_none(partial(_iptc_timestamp, image))
    yield _exif_timestamp(exif, Base.DateTimeDigitized, Base.OffsetTimeDigitized)
    yield _xmp_property(xmp, "xmp:CreateDate")
    yield _or_none(partial(_gps_timestamp, gps))
    yield _xmp_property(xmp, "exif:GPSTimeStamp")


def _or_none(read: Callable[[], _Value]) -> _Value | None:
    """Return the result of ``read``, or None if it raises an error."""
    with suppress(Exception):  # Damaged metadata raises errors of many types, and does not spoil the picture.
        return read()
    return None


def _directory(image: Image.Image, tag: int) -> Mapping[int, Any]:
    return image.getexif().get_ifd(tag)


def _text(value: Any) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip("\0 ")


def _xmp_property(xmp: str, name: str) -> str:
    """Return a simple XMP value, which may be written as an attribute or as an element, or an empty string."""
    match = re.search(rf"""{name}(?:\s*=\s*["']|(?:\s[^<>]{{0,200}})?>)\s*([^"'<]{{0,64}})""", xmp) if xmp else None
    return match[1].strip() if match else ""


def _exif_timestamp(exif: Mapping[int, Any], timestamp: int, offset: int) -> str:
    return _text(exif.get(timestamp)) + _text(exif.get(offset))


def _iptc_timestamp(image: Image.Image) -> str:
    fields = (isinstance(image, ImageFile.ImageFile) and IptcImagePlugin.getiptcinfo(image)) or {}
    return f"{_text(fields[_IPTC_DATE])} {_text(fields.get(_IPTC_TIME))}"


def _gps_timestamp(gps: Mapping[int, Any]) -> str:
    clock = ":".join(f"{int(part):02}" for part in gps.get(GPS.GPSTimeStamp, ()))
    return f"{_text(gps[GPS.GPSDateStamp])} {clock}Z"


def _iso(text: str) -> str | None:
    """Convert a timestamp to ISO 8601. It may be just a year or a month. Raises ValueError for an impossible date."""
    if not (match := _TIMESTAMP.match(text)):
        return None
    year, month, day, hour, minute, second, utc, hours, minutes = match.groups()
    timestamp = "-".join(filter(None, (year, month, day)))
    datetime(int(year), int(month or 1), int(day or 1))
    if hour:
        timestamp += f"T{hour}:{minute}:{second or '00'}" + (utc or (f"{hours}:{minutes}" if hours else ""))
        datetime.fromisoformat(timestamp)
    return timestamp


def _exif_position(gps: Mapping[int, Any]) -> tuple[float, float] | None:
    north = _degrees(gps[GPS.GPSLatitude], _text(gps.get(GPS.GPSLatitudeRef)))
    return _valid_position(north, _degrees(gps[GPS.GPSLongitude], _text(gps.get(GPS.GPSLongitudeRef))))


def _xmp_position(xmp: str) -> tuple[float, float] | None:
    north, east = (_XMP_DEGREES.match(_xmp_property(xmp, f"exif:GPS{name}")) for name in ("Latitude", "Longitude"))
    if not (north and east):
        return None
    return _valid_position(*(_degrees(tuple(filter(None, match.groups()[:3])), match[4]) for match in (north, east)))


def _degrees(parts: Any, hemisphere: str) -> float:
    """Return signed degrees from degrees, minutes and seconds, or as many of those as there are."""
    value = sum(float(part) / 60**place for place, part in enumerate(parts if isinstance(parts, tuple) else [parts]))
    return -abs(value) if hemisphere[:1].upper() in ("S", "W") else value


def _valid_position(north: float, east: float) -> tuple[float, float] | None:
    """Return the position, or None if it is out of range or is (0, 0), which a receiver with no fix writes."""
    return (round(north, 8), round(east, 8)) if abs(north) <= 90 and abs(east) <= 180 and (north or east) else None
