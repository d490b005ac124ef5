"""Undoes what labelling tools do to a photo's name."""

import re
from collections import Counter
from collections.abc import Sequence
from urllib.parse import unquote

_LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=([^&]*).*")
_WEB = re.compile(r"(?:https?://[^/]*|file://[^/]*)(/[^?#]*).*", re.IGNORECASE)
_UPLOAD = re.compile(r"(?:.*[/\\])?(?:data|media)[/\\]upload[/\\](?:\d+[/\\])?([^/\\]+)")
_PREFIXED = re.compile(r"(.*[/\\]|)([0-9a-f]{8})(?:-|__)([^/\\]+)")


def without_address(name: str) -> str:
    """Return the path inside a URL, including the URL of a file that Label Studio serves.

    Other names are only stripped.
    """
    name = name.strip()
    if match := _LOCAL_FILE.fullmatch(name):
        return unquote(match[1])
    if match := _WEB.fullmatch(name):
        name = unquote(match[1])
    # Label Studio drops percent signs from an upload's name, so one that is there is an escape.
    return unquote(name) if name.startswith("/data/upload/") else name


def before_upload(names: Sequence[str]) -> list[str | None]:
    """Return each name without the eight random hex digits that Label Studio puts before the name of an upload.

    The result is None for a name with no such prefix, and for uploads that had the same name, since they may be
    different photos.
    """
    # Outside the upload folder the digits could be a date, unless every name has them and some include letters.
    all_prefixed = all(map(_PREFIXED.fullmatch, names))
    if not all_prefixed and not any("upload" in name for name in names):
        return [None] * len(names)
    matches = list(map(_PREFIXED.fullmatch, names))
    random = all_prefixed and not all(match and match[2].isdecimal() for match in matches)
    originals = [
        match[1] + match[3] if match and (random or _UPLOAD.fullmatch(match[0])) else None for match in matches
    ]
    uses = Counter(original for original, _ in set(zip(originals, names, strict=True)))
    return [original if uses[original] == 1 else None for original in originals]


def as_uploaded(name: str) -> str:
    """Return a file name as Label Studio sanitises it on upload."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
