"""Finds the date in a file name, as cameras, phones, messengers and screenshot tools write it."""

import re
from datetime import UTC, datetime, timedelta

from gpu_hcp.decode.timestamps import from_unix_time, is_placeholder

_FIRST_YEAR = 1995
"""Digits with no separators count as a date only from this year on."""
_YEAR, _MONTH, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>[0-3]\d)"
# The word for "at" varies with the language, as do those for AM and PM and their place.
_TIME = (
    r"(?:(?:[-_ T.]|,? - |, | \(|,? [^\W\d]{1,6}\.?(?: [^\W\d]{1,3})? )"
    r"(?P<before>上午|下午|午前|午後|오전|오후)? ?"
    r"(?:(?P<hour>\d\d?)[-_.:h ](?P<minute>\d\d)(?:[-_.:m ](?P<second>\d\d)(?:\d{3})?)?|(?P<clock>\d{6})(?:\d{2,3})?)"
    r"(?!\d)(?:[\s_]?(?P<after>[ap])\.?\s?m(?![a-z]))?)?"
)
_SEPARATED = re.compile(rf"(?<!\d){_YEAR}(?P<mark>[-_.]){_MONTH}(?P=mark){_DAY}(?!\d){_TIME}", re.IGNORECASE)
_DAY_FIRST = re.compile(rf"^photo_\d+@{_DAY}-{_MONTH}-{_YEAR}{_TIME}")  # Telegram's export of a chat
_COMPACT = re.compile(rf"(?<!\d){_YEAR}{_MONTH}{_DAY}(?:(?P<joined>\d{{6}})(?:\d{{3}})?)?(?!\d){_TIME}", re.IGNORECASE)
_UNIX_TIME = re.compile(r"(?:FB_IMG_|mmexport|wx_camera_|microMsg\.|KakaoTalk_)(1\d{9})\d{3}(?!\d)")
_MAY_HOLD_DATE = re.compile(r"(?:19|20)\d\d[-_.]?[01]\d|[@_at.]1\d{12}|@\d\d-").search
# Eight digits alone may be a counter, so they need one of these before them, or words after them.
_DATING_PREFIX = re.compile(r"(?:screen_?shot|screenrecord\w*|whatsapp|signal|kakaotalk|wp|scan)[-_ ]?$", re.IGNORECASE)
_DATING_SUFFIX = re.compile(r"-WA\d{4}|[-_ ]+[^\W\d_]{4,}(?![^\W_])")
_TIMED_PREFIX = re.compile(
    r"(?:^|(?:img|vid|pano|burst|dji|pxl|photo|image|screenshot|scan|cam|camera|beautyplus)[-_ ]?)$", re.IGNORECASE
)
_IDENTIFIER = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-|^\d+_[0-9a-f]{10}(?:_\w)?\.", re.IGNORECASE)
_IN_UTC = re.compile(r"^PXL_|_iOS|_UTC")
_AFTERNOON = ("p", "下午", "午後", "오후")


def date_in_name(name: str) -> str | None:
    """Return the date in a file's name in ISO 8601, or None unless it evidently is one, and is not in the future."""
    if not _MAY_HOLD_DATE(name):
        return None
    if match := _UNIX_TIME.match(name):
        taken = from_unix_time(int(match[1]))
    elif match := _DAY_FIRST.match(name) or _SEPARATED.search(name):
        taken = _timestamp(match)
    else:
        dates = (_timestamp(match) for match in _COMPACT.finditer(name) if _is_evident(match))
        taken = next(filter(None, dates), None)
    # Somewhere it is tomorrow already.
    if not taken or taken[:10] > (datetime.now(UTC) + timedelta(days=1)).isoformat()[:10] or is_placeholder(taken):
        return None
    return taken + "Z" if len(taken) == len("2020-03-14T08:15:00") and _IN_UTC.search(name) else taken


def _is_evident(match: re.Match[str]) -> bool:
    """Tell whether a run of digits is a date, and not a counter or a part of an identifier."""
    name, before = match.string, match.string[: match.start()]
    if int(match["year"]) < _FIRST_YEAR or _IDENTIFIER.search(name):
        return False
    if match["joined"]:
        return bool(_clock(match) and _TIMED_PREFIX.search(before) and (before or not name[match.end()].isalnum()))
    if _clock(match) and (match["clock"] or match["second"]):
        return True
    is_word = not before[-1:].isalnum() and not any(map(str.isdigit, before))
    return bool(_DATING_PREFIX.search(before) or (is_word and _DATING_SUFFIX.match(name, match.end("day"))))


def _timestamp(match: re.Match[str]) -> str | None:
    try:
        day = datetime(int(match["year"]), int(match["month"]), int(match["day"]))
    except ValueError:
        return None
    clock = _clock(match)
    return f"{day.date()}T{clock}" if clock else str(day.date())


def _clock(match: re.Match[str]) -> str | None:
    """Return the time of day as ``HH:MM:SS``, or None if the name has no possible one."""
    half = (match["after"] or match["before"] or "").lower()
    if digits := match.groupdict().get("joined") or match["clock"]:
        hour, minute, second = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    elif match["second"] or (match["hour"] and half):
        hour, minute, second = int(match["hour"]), int(match["minute"]), int(match["second"] or 0)
    else:
        return None
    if half and hour <= 12:
        hour = hour % 12 + (12 if half in _AFTERNOON else 0)
    return f"{hour:02}:{minute:02}:{second:02}" if hour < 24 and minute < 60 and second < 60 else None
