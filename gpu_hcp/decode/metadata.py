"""Finds when and where a photo was taken, in its embedded EXIF, XMP and IPTC."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from PIL import Image, ImageFile, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from gpu_hcp.decode.coordinates import DECIMALS, Position, parse_position
from gpu_hcp.decode.timestamps import is_placeholder, parse_timestamp
from gpu_hcp.decode.xmp_text import XmpText

_Value = TypeVar("_Value")
_IPTC_DATE, _IPTC_TIME = (2, 55), (2, 60)


class Capture(NamedTuple):
    """When and where a photo was taken, as far as that is known."""

    taken: str | None = None
    """ISO 8601, to the second, by the camera's clock. It has an offset only if the camera wrote one."""
    position: Position | None = None
    """Degrees north and east."""

    def or_else(self, other: "Capture") -> "Capture":
        """Fill in the missing fields from ``other``."""
        return Capture(self.taken or other.taken, self.position or other.position)


UNKNOWN = Capture()


def capture_of(image: Image.Image) -> Capture:
    """Return the date and position. Damaged fields are skipped, as are blank ones from a camera with no clock set."""
    exif, gps = (_or_none(partial(_directory, image, tag)) or {} for tag in (IFD.Exif, IFD.GPSInfo))
    packet = image.info.get("xmp") or ""
    xmp = XmpText(packet if isinstance(packet, bytes) else str(packet))
    timestamps = filter(None, (parse_timestamp(text) for text in _timestamps(image, exif, gps, xmp) if text))
    taken = next((timestamp for timestamp in timestamps if not is_placeholder(timestamp)), None)
    return Capture(taken, exif_position(gps) or _xmp_position(xmp))


def exif_timestamp(moment: str, offset: str) -> str | None:
    """Convert an EXIF date and its offset tag to ISO 8601, or return None if there is no possible date."""
    # A writer may have left the rest of an older value after the terminating zero.
    timestamp = parse_timestamp(moment.partition("\0")[0])
    return (
        parse_timestamp(f"{timestamp}{offset}")
        if timestamp and "T" in timestamp and offset[:1] in ("+", "-", "Z")
        else timestamp
    )


def exif_position(gps: Mapping[int, Any], decimals: int = DECIMALS) -> Position | None:
    """Return the position in EXIF's GPS tags, unless it is damaged or a placeholder."""
    if GPS.GPSLatitude not in gps:
        return None
    sides = (_text(gps.get(tag)) for tag in (GPS.GPSLatitudeRef, GPS.GPSLongitudeRef))
    return parse_position(gps[GPS.GPSLatitude], gps.get(GPS.GPSLongitude), *sides, decimals=decimals)


def _xmp_position(xmp: XmpText) -> Position | None:
    if not (latitude := xmp.get("exif:GPSLatitude")):
        return None
    sides = xmp.get("exif:GPSLatitudeRef"), xmp.get("exif:GPSLongitudeRef")
    return parse_position(latitude, xmp.get("exif:GPSLongitude"), *sides)


def _timestamps(image: Image.Image, exif: Mapping[int, Any], gps: Mapping[int, Any], xmp: XmpText) -> Iterator[Any]:
    """Yield candidate timestamps, most trusted first. EXIF's DateTime is left out, as it is the last edit's time."""
    yield _exif_timestamp(exif, Base.DateTimeOriginal, Base.OffsetTimeOriginal)
    # TIFF/EP, which many RAW files follow, has it in the first directory.
    yield _or_none(lambda: _exif_timestamp(image.getexif(), Base.DateTimeOriginal, Base.OffsetTimeOriginal))
    yield xmp.get("exif:DateTimeOriginal")
    yield xmp.get("photoshop:DateCreated")
    yield _or_none(partial(_iptc_timestamp, image))
    yield _exif_timestamp(exif, Base.DateTimeDigitized, Base.OffsetTimeDigitized)
    yield xmp.get("exif:DateTimeDigitized")
    yield xmp.get("xmp:CreateDate")
    yield _text(image.info.get("Creation Time"))  # Where Windows puts the date of a PNG.
    yield _or_none(partial(_gps_timestamp, gps))
    yield xmp.get("exif:GPSTimeStamp")


def _or_none(read: Callable[[], _Value]) -> _Value | None:
    """Return the result of ``read``, or None if it raises an error."""
    with suppress(Exception):  # Damaged metadata raises errors of many types, and does not spoil the picture.
        return read()
    return None


def _directory(image: Image.Image, tag: int) -> Mapping[int, Any]:
    return image.getexif().get_ifd(tag)


def _text(value: Any) -> str:
    """Return a tag's text, or the first of a repeated one. Pillow decodes text as Latin-1, though it may be UTF-8."""
    if isinstance(value, list | tuple) and value:
        value = value[0]
    data = value if isinstance(value, bytes) else str(value or "").encode("latin-1", "replace")
    return data.decode(errors="replace").strip("\0 ")


def _exif_timestamp(exif: Mapping[int, Any], timestamp: int, offset: int) -> str | None:
    return exif_timestamp(_text(exif[timestamp]), _text(exif.get(offset))) if timestamp in exif else None


def _iptc_timestamp(image: Image.Image) -> str:
    fields = (isinstance(image, ImageFile.ImageFile) and IptcImagePlugin.getiptcinfo(image)) or {}
    return f"{_text(fields[_IPTC_DATE])} {_text(fields.get(_IPTC_TIME))}"


def _gps_timestamp(gps: Mapping[int, Any]) -> str:
    clock = _or_none(lambda: ":".join(f"{int(part):02}" for part in gps[GPS.GPSTimeStamp])) or ""
    return f"{_text(gps[GPS.GPSDateStamp])} {clock}Z"
