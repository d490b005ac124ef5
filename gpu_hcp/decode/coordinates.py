"""Parses positions as cameras, phones and editors write them in EXIF and XMP."""

import math
import re
from collections.abc import Sequence
from typing import Any

Position = tuple[float, float]
"""Degrees north and east."""

DECIMALS = 8
"""The precision of a position: about a millimetre."""
_NUMBER = r"\d+(?:\.\d*)?(?:e[-+]?\d+)?(?:/\d+)?"
_MARK = r"(?:\s|deg|[,:°º'\"\u2032\u2033])"
_COORDINATE = re.compile(
    rf"(?P<before>[NSEW]?) ?(?P<sign>[-+]?)(?P<numbers>{_NUMBER}(?:{_MARK}+-?{_NUMBER}){{0,2}}){_MARK}*"
    r"(?P<after>[NSEW]|north|south|east|west|)",
    re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r"^([-+]?\d+(?:,\d\d?)?),(\d{3,})(?= ?[NSEW]?$)")


def parse_position(
    latitude: Any, longitude: Any, north_or_south: str = "", east_or_west: str = "", *, decimals: int = DECIMALS
) -> Position | None:
    """Return the position, or None if it is damaged or a placeholder.

    A coordinate is a text, a number, or a tuple of degrees, minutes and seconds.
    """
    try:
        return valid_position(
            _degrees(latitude, north_or_south, "NS"), _degrees(longitude, east_or_west, "EW"), decimals
        )
    except (TypeError, ValueError, OverflowError):
        return None


def valid_position(north: float, east: float, decimals: int = DECIMALS) -> Position | None:
    """Return the position, or None if it is out of range or is (0, 0), which a receiver with no fix writes."""
    north, east = round(north, decimals), round(east, decimals)
    return (north, east) if abs(north) <= 90 and abs(east) <= 180 and (north or east) else None


def _degrees(value: Any, hemisphere: str, axis: str) -> float:
    """Return signed degrees. Raises ValueError or TypeError if ``value`` is no coordinate along the ``axis``."""
    if isinstance(value, str):
        match = _COORDINATE.fullmatch(_DECIMAL_COMMA.sub(r"\1.\2", value.strip("\0 \t\r\n")[:100]))
        side = match and (match["before"] or match["after"])[:1].upper()
        if not match or (side or "") not in axis:
            raise ValueError(value)
        parts = [_number(text) for text in re.findall(_NUMBER, match["numbers"], re.IGNORECASE)]
        is_negative, hemisphere = match["sign"] == "-", side or hemisphere
    else:
        parts = [_rational(part) for part in (value if isinstance(value, tuple) else [value])]
        is_negative = any(part < 0 for part in parts)
    degrees = _sum([abs(part) for part in parts])
    return -degrees if degrees and (is_negative or hemisphere[:1].upper() == axis[1]) else degrees


def _sum(parts: Sequence[float]) -> float:
    """Add up degrees, minutes and seconds. Some writers fill those that they do not use with 0/0."""
    if not parts or math.isnan(parts[0]) or any(part > 60 for part in parts[1:2]):
        raise ValueError(parts)
    return sum(part / 60**place for place, part in enumerate(parts[:3]) if not math.isnan(part))


def _number(text: str) -> float:
    numerator, _, denominator = text.partition("/")
    return _quotient(float(numerator), float(denominator or 1))


def _rational(part: Any) -> float:
    numerator, denominator = getattr(part, "numerator", part), getattr(part, "denominator", 1)
    # Some phones put a negative number of degrees in this unsigned field.
    if denominator == 1 and 2**32 - 180 <= numerator < 2**32:
        numerator -= 2**32
    return _quotient(float(numerator), float(denominator))


def _quotient(numerator: float, denominator: float) -> float:
    if denominator:
        return numerator / denominator
    return math.inf if numerator else math.nan
