"""Lists what belongs to a photo outside its bytes: sidecars, other files of its name, and a file manager's tags."""

import hashlib
import os
import re
from collections.abc import Iterator, Set
from contextlib import suppress
from fractions import Fraction

from gpu_hcp.core.errors import InputError
from gpu_hcp.search.duplicates.metadata import OTHER, Entry, xmp_entries

_SUFFIXES = (
    *(".xmp", ".json", ".supplemental-metadata.json", ".txt", ".xml"),
    *(".aae", ".pp3", ".dop", ".on1", ".mov", ".mp4", ".wav"),
)
"""Of sidecars, Takeout's metadata, captions and labels, editors' settings, a live photo's video, and voice notes."""
_MAX_SIDECAR_BYTES = 1 << 26
_USER_ATTRIBUTE = re.compile(r"user\..*(tag|comment|rating)", re.IGNORECASE)


def companion_entries(path: str, embedded: Set[Entry]) -> Iterator[Entry]:
    """Yield the entries of the file at ``path``, but for a sidecar's that only repeat the ``embedded`` ones."""
    for stem in (path, os.path.splitext(path)[0]):
        for suffix in _SUFFIXES:
            for companion in (stem + suffix, stem + suffix.upper()):
                if os.path.lexists(companion):
                    yield from _entries_of(companion, suffix, embedded)
    with suppress(OSError, AttributeError):  # Not every system has extended attributes.
        for name in filter(_USER_ATTRIBUTE.match, os.listxattr(path)):
            yield Entry("a file manager's tags", os.getxattr(path, name).hex(), name)


def _entries_of(companion: str, suffix: str, embedded: Set[Entry]) -> list[Entry]:
    kind = f"a {suffix} file beside it"
    if os.path.isfile(companion):
        with suppress(OSError), open(companion, "rb") as stream:
            if suffix == ".xmp":
                with suppress(InputError):
                    return _beyond(xmp_entries(stream.read(_MAX_SIDECAR_BYTES)), embedded)
                stream.seek(0)
            return [Entry(kind, hashlib.file_digest(stream, "sha256").hexdigest())]
    # Nothing can make up for one that cannot be read.
    return [Entry(kind, companion)]


def _beyond(sidecar: set[Entry], embedded: Set[Entry]) -> list[Entry]:
    """Leave out the sidecar's copies of the photo's EXIF and IPTC fields, which XMP has other names for."""
    known = {_plain(line) for entry in embedded for line in entry.value.split("\n")}

    def is_repeated(entry: Entry) -> bool:
        mirrors = re.match(r"\{http://(ns\.adobe\.com/(tiff|exif|photoshop)|cipa\.jp|iptc\.org)/", entry.field)
        return entry.kind == OTHER and bool(mirrors) and set(map(_plain, entry.value.split("\n"))) <= known

    return [entry for entry in sidecar if not is_repeated(entry)]


def _plain(value: str) -> str:
    """Spell a number alike, whether it was written as a fraction or as a decimal."""
    if re.fullmatch(r"-?\d{1,20}(\.\d{1,20}|/0*[1-9]\d{0,20})?", value):
        return f"{float(Fraction(value)):.6g}"
    return value
