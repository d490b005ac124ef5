"""Pairs photos and videos with their XMP sidecars and Google Takeout's JSON files, by a folder's names alone."""

from bisect import bisect_left
from collections.abc import Sequence

from gpu_hcp.decode.extensions import PHOTO_EXTENSIONS
from gpu_hcp.decode.video import VIDEO_EXTENSIONS
from gpu_hcp.metadata.takeout_names import takeout_files_among

_MEDIA = frozenset((*PHOTO_EXTENSIONS, *VIDEO_EXTENSIONS))


def is_sidecar_name(name: str) -> bool:
    """Tell whether a file may be a sidecar, by its extension."""
    return name[-5:].lower().endswith((".xmp", ".json"))


def sidecars_among(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the candidate sidecars of each photo or video that has any, from one folder's sorted ``names``.

    They come in their order of precedence: ``a.jpg.xmp``, ``a.xmp``, Takeout's JSON. If several files could own
    ``a.xmp``, each one's tuple has the others' names after it, such as ``a.cr2`` for ``a.jpg``. ``describe`` never
    opens those, but its result depends on their being there.
    """
    found: dict[str, tuple[str, ...]] = {}
    json_files = []
    for name in [name for name in names if name[-1] in "pPnN" and name[-4:].lower() in (".xmp", "json")]:
        if name[-1] in "nN":
            json_files.append(name)
            continue
        base = name[:-4]
        dot = base.rfind(".")
        if base[dot:].lower() in _MEDIA and (owners := _named(names, base, dot)):
            for owner in owners:
                found[owner] = (name, *found[owner]) if owner in found else (name,)
            continue
        owners = _with_stem(names, base)
        for owner in owners:
            rivals = [other for other in owners if other != owner] if len(owners) > 1 else ()
            found[owner] = (*found.get(owner, ()), name, *rivals)
    for owner, files in takeout_files_among(names, json_files).items():
        found[owner] = found.get(owner, ()) + files
    return found


def _named(names: Sequence[str], name: str, dot: int) -> list[str]:
    """Return the file with this name, or else those whose extension, from ``dot`` on, differs only in case."""
    at = bisect_left(names, name)
    if at < len(names) and names[at] == name:
        return [name]
    return [other for other in _with_stem(names, name[:dot]) if other.lower() == name.lower()]


def _with_stem(names: Sequence[str], stem: str) -> list[str]:
    """Return the photos and videos whose name is ``stem`` and an extension."""
    start, found = stem + ".", []
    for at in range(bisect_left(names, start), len(names)):
        if not names[at].startswith(start):
            break
        if names[at][len(stem) :].lower() in _MEDIA:
            found.append(names[at])
    return found
