"""Parses dates and times as cameras, phones and editors write them, and recognises those of unset clocks."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

_YEARS = range(1800, 2100)
_AFTERNOON = ("p", "下午", "午後", "오후")
HALF_DAY = "上午|下午|午前|午後|오전|오후"
"""A pattern for AM and PM in Chinese, Japanese and Korean."""
_CLOCK = (
    rf"(?P<before>{HALF_DAY})? *"
    r"(?:(?P<hour>\d\d?)(?P<by>[-:._]) ?(?P<minute>\d\d?)(?:(?P=by) ?(?P<second>\d\d?))?|(?P<clock>\d{4}(?:\d\d)?))"
    rf"(?:[.,:]\d+)?\s*(?:(?P<after>[AP])\.? ?M\.?|(?P<word>{HALF_DAY}))? *"
    r"(?:(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?!\d)|(?P<utc>Z|UTC|GMT))?"
)
_TIME = rf"(?:[T ,:_-]*{_CLOCK})?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*"
_FORMS = (
    rf"(?P<year>\d{{4}})[-:/._] ?(?P<month>\d\d?)(?!\d)(?:[-:/._] ?(?P<day>\d\d?)(?!\d){_TIME})?",
    rf"(?P<year>\d{{4}})(?P<month>\d\d)(?P<day>\d\d)(?!\d{{1,3}}\b|\d{{5}}\b){_TIME}",
    r"(?P<year>\d{4})(?P<month>\d\d)?(?:$|[-:/. ]+(?:$|[:+TZ-]))",
    rf"(?P<day>\d\d?)(?P<mark>[-:/.])(?P<month>\d\d?)(?P=mark)(?P<year>\d{{4}})(?!\d){_TIME}",
    rf"(?:[a-z]{{3}},? )?(?P<day>\d\d?) {_MONTH_NAME} (?P<year>\d{{4}}){_TIME}",
    rf"(?:[a-z]{{3}} )?{_MONTH_NAME} +(?P<day>\d\d?) {_CLOCK} ?(?P<year>\d{{4}})",
)
_USUAL = re.compile(r"(?:19|20)\d\d[-:]\d\d[-:]\d\d[ T](?:[01]\d|2[0-3]):\d\d:\d\d", re.ASCII)
# The starts and ends of systems' calendars, and the date that some Android cameras put in every photo.
_UNSET = re.compile(
    r"1899-12-3[01]|1904-01-01T|1903-12-31T|1969-12-31T(?:23:59:59|(?:1[2-9]|2\d):[03]0:00)|1980-01-06T00:00:00"
    r"|2002-12-08T12:00:00|2036-01-01T23:59:59|2036-02-0[67]T..:.8:1[56]|2038-01-19T03:14:0[78]|2040-02-06T06:28:1[56]"
)
_UNSET_OR_ROUND = re.compile(r"1970-01-01T|(?:1900|1980|2000|2001)-01-01T00:00:00")


def parse_timestamp(text: str) -> str | None:
    """Convert a timestamp to ISO 8601, to the second, or return None if it holds no possible date.

    The result may be just a year, a month or a day. An impossible time of day or offset is left out.
    """
    text = text.strip("\0 \t\r\n\"'")[:64]
    if _USUAL.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text.replace(":", "-", 2) if text[4] == ":" else text).isoformat()
    if re.fullmatch(r"1\d{9}(?:\d{3})?", text):
        return from_unix_time(int(text[:10]))
    for form in _FORMS:
        if match := re.match(form, text, re.IGNORECASE):
            with suppress(ValueError):
                return _timestamp(match.groupdict(), is_iso=text[4:5] == "-" and text[10:11] == "T")
            break
    return None


def from_unix_time(seconds: float) -> str | None:
    """Convert seconds since 1970 to ISO 8601 in UTC, or return None for an impossible or unset time."""
    with suppress(ValueError, OverflowError):
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds // 1)
        taken = f"{moment:%Y-%m-%dT%H:%M:%S}Z"
        return taken if moment.year in _YEARS and not is_placeholder(taken) else None
    return None


def hour_of_day(hour: int, half: str | None) -> int:
    """Convert an hour to the 24-hour clock. ``half`` is ``A``, ``P``, a word of ``HALF_DAY``, or None."""
    return hour % 12 + (12 if half.lower() in _AFTERNOON else 0) if half and hour <= 12 else hour


def is_placeholder(timestamp: str, by_hand: bool = False) -> bool:
    """Tell whether an ISO timestamp is that of a clock that was never set.

    ``by_hand`` says that a person may have typed it, for whom the start of a round year stands for that year.
    """
    return bool(_UNSET.match(timestamp) or (not by_hand and _UNSET_OR_ROUND.match(timestamp)))


def repeats(copy: str, original: str) -> bool:
    """Tell whether one ISO timestamp is another one, as a photo manager may copy it.

    Managers drop the seconds, the time or the offset, add their computer's offset, convert to UTC, and fill up a year
    or a month with its first moment.
    """
    clock, offset, own_offset = copy[:19], copy[19:], original[19:]
    if offset and own_offset and offset != own_offset:
        if offset != "Z":
            return False
        if datetime.fromisoformat(copy) == datetime.fromisoformat(original):
            return True
    filled = original + "0000-01-01T00:00:00"[len(original) :]
    return filled.startswith(clock.removesuffix("T00:00:00").removesuffix(":00"))


def _timestamp(parts: dict[str, str | None], is_iso: bool) -> str:
    """Join the parts of a timestamp. Raises ValueError for an impossible or ambiguous date."""
    name = (parts["month"] or "0").lower()
    year, day = int(parts["year"] or 0), int(parts.get("day") or 0)
    month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    if year not in _YEARS:
        raise ValueError(year)
    if parts.get("mark") not in (None, "."):
        # With the year last, only dots show that the day is first.
        if day != month and max(day, month) <= 12:
            raise ValueError(day, month)
        month, day = sorted((month, day))
    # IPTC writes zeros for an unknown month or day.
    known = date(year, month or 1, day or 1)
    if not (month and day):
        return known.isoformat()[: 7 if month else 4]
    if digits := parts["clock"]:
        hour, minute, second = int(digits[:2]), int(digits[2:4]), int(digits[4:] or 0)
    elif parts["hour"]:
        hour, minute, second = (int(parts[unit] or 0) for unit in ("hour", "minute", "second"))
    else:
        return known.isoformat()
    if hour > 24 or minute > 59 or second > 60:
        return known.isoformat()
    hour = hour_of_day(hour, parts["before"] or parts["after"] or parts["word"])
    # In ISO 8601, 24:00:00 ends the day. Phones that count the hours from 1 to 24 mean the day's first hour.
    if is_iso and (hour, minute, second) == (24, 0, 0):
        known += timedelta(days=1)
    return f"{known}T{hour % 24:02}:{minute:02}:{min(second, 59):02}{_offset(parts)}"


def _offset(parts: dict[str, str | None]) -> str:
    hours, minutes = int(parts["hours"] or 0), int(parts["minutes"] or 0)
    if parts["sign"] and hours <= 14 and minutes < 60:
        return f"{parts['sign']}{hours:02}:{minutes:02}"
    return "Z" if parts["utc"] else ""
