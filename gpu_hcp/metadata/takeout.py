"""Reads the date and position in one of Google Takeout's JSON files."""

import json
import os
from contextlib import suppress
from typing import Any

from gpu_hcp.decode.coordinates import Position, valid_position
from gpu_hcp.decode.metadata import UNKNOWN, Capture
from gpu_hcp.decode.timestamps import from_unix_time
from gpu_hcp.metadata.sidecar_files import read_sidecar
from gpu_hcp.metadata.takeout_names import is_title_of

_MAX_BYTES = 1 << 18


def read_takeout(path: str, name: str) -> Capture:
    """Return what a JSON file says of the photo ``name``: nothing, if it is damaged, not Takeout's or another's."""
    content = read_sidecar(path, _MAX_BYTES)
    text = content.decode(json.detect_encoding(content), "replace")
    if '"photoTakenTime"' not in text and '"geoData' not in text:  # Data sets have other JSON files beside every photo.
        return UNKNOWN
    try:
        fields = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return UNKNOWN
    if not isinstance(fields, dict):
        return UNKNOWN
    if isinstance(title := fields.get("title"), str) and not is_title_of(title, name, os.path.basename(path)):
        return UNKNOWN
    # creationTime is when the photo was uploaded. geoData has the place that the user set, if any.
    position = _position(fields.get("geoData")) or _position(fields.get("geoDataExif"))
    return Capture(_taken(fields.get("photoTakenTime")), position)


def _taken(time: Any) -> str | None:
    with suppress(TypeError, KeyError, ValueError):
        return from_unix_time(float(str(time["timestamp"])))
    return None


def _position(place: Any) -> Position | None:
    with suppress(TypeError, KeyError, ValueError):
        return valid_position(float(str(place["latitude"])), float(str(place["longitude"])))
    return None
