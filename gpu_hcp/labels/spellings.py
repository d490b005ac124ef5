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
    """The path in an address of the web, or of a file that Label Studio serves."""
    name = name.strip()
    if match := _LOCAL_FILE.fullmatch(name):
        return unquote(match[1])
    if match := _WEB.fullmatch(name):
        name = unquote(match[1])
    # Label Studio drops percent signs from an upload's name, so one that is there is an escape.
    return unquote(name) if name.startswith("/data/upload/") else name


def before_upload(names: Sequence[str]) -> list[str | None]:
    """Each name without the eight random digits that Label Studio puts before an upload's.

    None where there are none, or where two uploads had one name, as they may be different photos.
    """
    # Elsewhere the digits could be a date, unless every name has them and some are letters.
    all_have = all(map(_PREFIXED.fullmatch, names))
    if not all_have and not any("upload" in name for name in names):
        return [None] * len(names)
    matches = list(map(_PREFIXED.fullmatch, names))
    random = all_have and not all(match and match[2].isdecimal() for match in matches)
    found = [match[1] + match[3] if match and (random or _UPLOAD.fullmatch(match[0])) else None for match in matches]
    uses = Counter(original for original, _ in set(zip(found, names, strict=True)))
    return [original if uses[original] == 1 else None for original in found]


def as_uploaded(name: str) -> str:
    """What is left of a file's name after Label Studio has made it safe."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
