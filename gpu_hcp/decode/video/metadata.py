"""Reads a video's date and position, and recognises the clips of Live Photos."""

import re
from datetime import datetime

import av
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from gpu_hcp.decode.video.container import Video

_DATE_TAGS = ("com.apple.quicktime.creationdate", "date", "creation_time")
_POSITION_TAGS = ("com.apple.quicktime.location.iso6709", "location", "location-eng")
_ISO_6709 = re.compile(r"([+-])(\d{1,6})(\.\d{1,20})?([+-])(\d{1,7})(\.\d{1,20})?(?![\d.])", re.ASCII)
_FIRST_YEAR = 1971
"""Clocks that were never set count from 1904 or 1970."""
_LIVE_PHOTO_SECONDS, _MARKED_LIVE_PHOTO_SECONDS = 4, 15


def exif_of(video: Video) -> Image.Exif:
    """Return the EXIF of a photo that was taken when and where the video was."""
    tags, exif = _tags(video), Image.Exif()
    if taken := next(filter(None, (date_of(tags.get(name, "")) for name in _DATE_TAGS)), None):
        exif[IFD.Exif] = {Base.DateTimeOriginal: f"{taken:%Y:%m:%d %H:%M:%S}"}
        if offset := f"{taken:%z}":
            exif[IFD.Exif][Base.OffsetTimeOriginal] = f"{offset[:3]}:{offset[3:5]}"
    if position := next(filter(None, (position_of(tags.get(name, "")) for name in _POSITION_TAGS)), None):
        north, east = position
        exif[IFD.GPSInfo] = {
            GPS.GPSLatitudeRef: "S" if north < 0 else "N",
            GPS.GPSLatitude: _sexagesimal(north),
            GPS.GPSLongitudeRef: "W" if east < 0 else "E",
            GPS.GPSLongitude: _sexagesimal(east),
        }
    return exif


def _tags(video: Video) -> dict[str, str]:
    return {name.lower(): value for name, value in {**video.track.metadata, **video.container.metadata}.items()}


def date_of(text: str) -> datetime | None:
    """Parse an ISO 8601 date with a time of day. Return None for anything else, and for a placeholder."""
    text = text.strip("\0 ")
    try:
        taken = datetime.fromisoformat(text)
    except ValueError:
        return None
    if ":" not in text or taken.year < _FIRST_YEAR:
        return None
    return taken


def position_of(text: str) -> tuple[float, float] | None:
    """Parse an ISO 6709 position into degrees north and east. Return None if it is invalid, or (0, 0) for no fix."""
    if not (match := _ISO_6709.match(text.strip())):
        return None
    north, east = _degrees(2, *match.groups("")[:3]), _degrees(3, *match.groups("")[3:])
    return (north, east) if abs(north) <= 90 and abs(east) <= 180 and (north or east) else None


def _degrees(width: int, sign: str, digits: str, fraction: str) -> float:
    """Convert degrees of ``width`` digits, which two digits of minutes and two of seconds may follow."""
    parts = [digits[:width], *re.findall("..?", digits[width:])]
    if any(len(part) < 2 or part >= "60" for part in parts[1:]):
        return float("nan")
    parts[-1] += fraction
    return float(f"{sign}1") * sum(float(part) / 60**place for place, part in enumerate(parts))


def _sexagesimal(degrees: float) -> tuple[float, float, float]:
    minutes, seconds = divmod(round(abs(degrees) * 3600, 5), 60)
    return (*divmod(minutes, 60), round(seconds, 5))


def is_live_photo_clip(video: Video) -> bool:
    """Return whether this is a QuickTime or MP4 clip as short as a Live Photo's. A marked one may be longer."""
    is_marked = "com.apple.quicktime.content.identifier" in _tags(video)
    limit = _MARKED_LIVE_PHOTO_SECONDS if is_marked else _LIVE_PHOTO_SECONDS
    return video.format == "mov" and 0 < (video.container.duration or 0) < limit * av.time_base
