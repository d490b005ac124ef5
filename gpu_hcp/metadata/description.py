"""Decides a photo's date, position and keywords, from the photo, its sidecars and its name."""

import io
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING, NamedTuple

from gpu_hcp.core.text import folded
from gpu_hcp.decode.coordinates import Position
from gpu_hcp.decode.metadata import Capture
from gpu_hcp.decode.timestamps import is_placeholder, repeats
from gpu_hcp.decode.video import VIDEO_EXTENSIONS
from gpu_hcp.metadata.capture import read_capture
from gpu_hcp.metadata.embedded import embedded_keywords
from gpu_hcp.metadata.file_names import date_in_name
from gpu_hcp.metadata.keyword_marks import may_hold_keywords
from gpu_hcp.metadata.keywords import keyword_matches
from gpu_hcp.metadata.takeout import read_takeout

if TYPE_CHECKING:
    from gpu_hcp.metadata.xmp_sidecar import XmpSidecar

__all__ = ["TAKEN_SOURCES", "Description", "describe", "keyword_matches", "read_capture"]

TAKEN_SOURCES = ("photo", "sidecar", "takeout", "name")
_SAME_PLACE_DEGREES = 2e-5
"""By how much a photo manager may round a position as it copies it to a sidecar: about two metres."""


class Description(NamedTuple):
    """When and where a photo was taken, and the user's keywords for it."""

    taken: str | None = None
    """ISO 8601, in at most 25 ASCII characters."""
    taken_source: str | None = None
    """One of ``TAKEN_SOURCES``, if there is a date."""
    position: Position | None = None
    keywords: tuple[str, ...] = ()
    """In alphabetical order, with ``|`` between the levels of a hierarchy."""


def describe(name: str, capture: Capture, content: bytes | IO[bytes] | None, sidecars: Sequence[str]) -> Description:
    """Describe the file with the base name ``name``, in which the decoder found ``capture``.

    ``content`` is the file, or None if it has no metadata. ``sidecars`` are the paths of what ``sidecars_among`` gave
    for it. Whatever is damaged is skipped. Raises OSError if a file exists but cannot be read.
    """
    taken, position = capture.taken, capture.position
    source, found = "photo", []
    is_video = not isinstance(content, bytes | None) and name.lower().endswith(VIDEO_EXTENSIONS)
    if isinstance(content, bytes):
        content = io.BytesIO(content) if may_hold_keywords(content) else None
    if content is not None:
        found.append(embedded_keywords(content, is_video))
    if sidecars and any(path[-4:].lower() == ".xmp" for path in sidecars):
        from gpu_hcp.metadata.xmp_sidecar import read_xmp_sidecars

        xmp = list(read_xmp_sidecars(name, sidecars))
        found += [sidecar.keywords for sidecar in xmp]
        position = _corrected_position(position, xmp) or position
        if corrected := _corrected_date(taken, xmp):
            taken, source = corrected, "sidecar"
    for path in sidecars:
        if not (taken and position) and path[-5:].lower() == ".json":
            takeout = read_takeout(path, name)
            position = position or takeout.position
            if not taken:
                taken, source = takeout.taken, "takeout"
    if not taken:
        taken, source = date_in_name(name), "name"
    keywords = tuple(sorted(found[0].joined(*found[1:]).texts(), key=folded)) if any(map(any, found)) else ()
    return Description(taken, source if taken else None, position, keywords)


def _corrected_date(own: str | None, sidecars: Sequence["XmpSidecar"]) -> str | None:
    """Return the first of the sidecars' dates that says something other than the photo's ``own``."""
    dates = [sidecar.taken for sidecar in sidecars]
    if own is None:
        dates += [sidecar.created for sidecar in sidecars]
    for date in filter(None, dates):
        # Users date a scan to the first of January 1980, but a manager also copies that from an unset clock.
        if not is_placeholder(date, by_hand=own is not None) and not (own and repeats(date, own)):
            return date
    return None


def _corrected_position(own: Position | None, sidecars: Sequence["XmpSidecar"]) -> Position | None:
    """Return the first of the sidecars' positions that is not the photo's ``own``."""
    for position in filter(None, (sidecar.position for sidecar in sidecars)):
        if own is None or max(abs(position[0] - own[0]), abs(position[1] - own[1])) > _SAME_PLACE_DEGREES:
            return position
    return None
