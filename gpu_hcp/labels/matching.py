"""Matches two lists of names for the same files, whose paths may start from different folders or machines."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS


def best_matches(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return, for each wanted name, the position in ``names`` of the one that shares the longest path suffix with it.

    The position is None if no name matches, or several match equally well. If two wanted names match the same one, only
    the better match gets it, and in a tie neither does.
    """
    endings: dict[tuple[str, ...], int | None] = {}
    exact = {_parts(name): position for position, name in enumerate(names)}
    for parts, position in exact.items():
        stem, extension = os.path.splitext(parts[-1])
        # A table, or a YOLO file, may name a photo without its extension.
        for last in (parts[-1], stem) if extension.lower() in PHOTO_EXTENSIONS else (parts[-1],):
            for start in range(len(parts)):
                ending = (*parts[start:-1], last)
                endings[ending] = None if ending in endings else position
    claims: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for row, parts in enumerate(map(_parts, wanted)):
        ending = next((parts[start:] for start in range(len(parts)) if parts[start:] in endings), ())
        if (match := exact.get(parts, endings.get(ending))) is not None:
            claims[match].append((len(ending) + (parts in exact), row))
    matches: list[int | None] = [None] * len(wanted)
    for match, rivals in claims.items():
        rivals.sort(reverse=True)
        if len(rivals) == 1 or rivals[0][0] > rivals[1][0]:
            matches[rivals[0][1]] = match
    return matches


def _parts(name: str) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", os.path.normpath(name.replace("\\", "/"))).split("/"))
