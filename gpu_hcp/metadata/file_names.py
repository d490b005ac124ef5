"""Finds the date in a file name, as cameras, phones, messengers and screenshot tools write it."""

import re
from datetime import UTC, datetime, timedelta

from gpu_hcp.decode.timestamps import HALF_DAY, from_unix_time, hour_of_day, is_placeholder

_FIRST_YEAR = 1995
"""Digits with no separators count as a date only from this year on."""
_YEAR, _MONTH, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>[0-3]\d)"
# The word for "at" varies with the language, as do those for AM and PM and their place.
_TIME = (
    r"(?:(?:[-_ T.]|,? - |, | \(|,? [^\s\d]{1,6}(?: [^\s\d]{1,5})? )"
    rf"(?P<before>{HALF_DAY})? ?"
    r"(?:(?P<hour>\d\d?)[-_.:h ](?P<minute>\d\d)(?:[-_.:m ](?P<second>\d\d)(?:\d{3})?)?|(?P<clock>\d{6})(?:\d{2,3})?)"
    r"(?!\d)(?:[\s_]?(?P<after>[ap])\.?\s?m(?![a-z]))?)?"
)
# These are compiled on first use, which most commands never reach.
_SEPARATED = rf"(?i)(?<!\d){_YEAR}(?P<mark>[-_.]){_MONTH}(?P=mark){_DAY}(?!\d){_TIME}"
_DAY_FIRST = rf"(?:photo|video|file)_\d+@{_DAY}-{_MONTH}-{_YEAR}{_TIME}"  # Telegram's export of a chat
_COMPACT = rf"(?i)(?<!\d){_YEAR}{_MONTH}{_DAY}(?:(?P<joined>\d{{6}})(?:\d{{3}})?)?(?!\d){_TIME}"
_UNIX_TIME = r"(?:FB_IMG_|mmexport|wx_camera_|microMsg\.|KakaoTalk_)(1\d{9})\d{3}(?!\d)"
# Eight digits alone may be a counter, so they need one of these before them, or a word after them.
_DATING_PREFIX = r"(?:(?<![A-Za-z])(?:IMG|VID|WP)[-_]|(?i:screen_?shot|whatsapp|signal|kakaotalk|scan)[-_ ]?)$"
_DATING_SUFFIX = r"[-_ ]+[^\W\d_]{4,}(?![^\W_])"
_TIMED_PREFIX = r"(?i)(?:^|(?:img|vid|pano|burst|dji|pxl|photo|image|screenshot|scan|cam|camera|beautyplus)[-_ ]?)$"
_IDENTIFIER = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-|^\d+_[0-9a-f]{10}(?:_\w)?\."  # A UUID, or Flickr's
_IN_UTC = r"^PXL_|_iOS|_UTC"
_MAY_HOLD_DATE = re.compile(r"(?:19|20)\d\d[-_.]?[01]\d|[_t.]1\d{12}|@\d\d-").search


def date_in_name(name: str) -> str | None:
    """Return the date in a file's name in ISO 8601, or None unless it evidently is one, and is not in the future."""
    if not _MAY_HOLD_DATE(name):
        return None
    if match := re.match(_UNIX_TIME, name):
        taken = from_unix_time(int(match[1]))
    elif match := re.match(_DAY_FIRST, name) or re.search(_SEPARATED, name):
        taken = _timestamp(match)
    else:
        dates = (_timestamp(match) for match in re.finditer(_COMPACT, name) if _is_evident(match))
        taken = next(filter(None, dates), None)
    # Somewhere it is tomorrow already.
    if not taken or taken[:10] > (datetime.now(UTC) + timedelta(days=1)).isoformat()[:10] or is_placeholder(taken):
        return None
    return taken + "Z" if len(taken) == len("2020-03-14T08:15:00") and re.search(_IN_UTC, name) else taken


def _is_evident(match: re.Match[str]) -> bool:
    """Tell whether a run of digits is a date, and not a counter or a part of an identifier."""
    name, before = match.string, match.string[: match.start()]
    if int(match["year"]) < _FIRST_YEAR or re.search(_IDENTIFIER, name):
        return False
    if match["joined"]:
        return bool(_clock(match) and re.search(_TIMED_PREFIX, before) and (before or not name[match.end()].isalnum()))
    if _clock(match) and (match["clock"] or match["second"]):
        return True
    is_word = not before[-1:].isalnum() and not any(map(str.isdigit, before))
    return bool(re.search(_DATING_PREFIX, before) or (is_word and re.match(_DATING_SUFFIX, name[match.end("day") :])))


def _timestamp(match: re.Match[str]) -> str | None:
    try:
        day = datetime(int(match["year"]), int(match["month"]), int(match["day"]))
    except ValueError:
        return None
    clock = _clock(match)
    return f"{day.date()}T{clock}" if clock else str(day.date())


def _clock(match: re.Match[str]) -> str | None:
    """Return the time of day as ``HH:MM:SS``, or None if the name has no possible one."""
    half = match["after"] or match["before"]
    if digits := match.groupdict().get("joined") or match["clock"]:
        hour, minute, second = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    elif match["second"] or (match["hour"] and half):
        hour, minute, second = int(match["hour"]), int(match["minute"]), int(match["second"] or 0)
    else:
        return None
    hour = hour_of_day(hour, half)
    return f"{hour:02}:{minute:02}:{second:02}" if hour < 24 and minute < 60 and second < 60 else None
