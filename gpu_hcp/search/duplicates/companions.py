"""Lists what belongs to a photo outside its bytes: sidecars, other files of its name, and a file manager's tags."""

import hashlib
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, partial

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import is_url
from gpu_hcp.readers.containers import Member, members
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS, PICKED_EXTENSIONS
from gpu_hcp.readers.sources import Source
from gpu_hcp.search.duplicates.metadata import OTHER, Entry, xmp_entries

_OBJECT_SUFFIXES = (".xmp", ".json", ".txt")
"""In a bucket only these are looked for, since listing a folder there means listing everything below it."""
_MAX_SIDECAR_BYTES = 1 << 26
_TAKEOUT_LENGTH = 46
"""Google Takeout cuts the name of a JSON file to this many characters, before any "(1)" and the extension."""
_NAMED_PHOTO = re.compile(rf"(.*)({'|'.join(map(re.escape, PHOTO_EXTENSIONS))})[.(]", re.DOTALL)
_USER_ATTRIBUTE = re.compile(r"user\..*(tag|comment|rating)", re.IGNORECASE)
_Opener = Callable[[], io.BufferedIOBase]


def companion_entries(source: Source, embedded: Set[Entry], orientation: int, search: str) -> Iterator[Entry]:
    """Yield the entries of a photo's companions, but for a sidecar's that only repeat what is inside the photo.

    A worker lists each folder or shard once for each value of ``search``.
    """
    path = source.location
    for name, opener in _companions(source, search):
        suffix = os.path.splitext(name)[1].lower()
        kind = f"a {suffix} file beside it"
        try:
            with opener() as stream:
                if suffix == ".xmp":
                    with suppress(InputError):
                        yield from _beyond(xmp_entries(stream.read(_MAX_SIDECAR_BYTES), orientation), embedded)
                        continue
                    stream.seek(0)
                yield Entry(kind, hashlib.file_digest(stream, "sha256").hexdigest())
        except FileNotFoundError:
            continue
        except (OSError, InputError):  # Nothing can make up for one that cannot be read.
            yield Entry(f"{kind} that cannot be read", path)
    with suppress(OSError, AttributeError):  # Only local files have extended attributes, and not on every system.
        for name in filter(_USER_ATTRIBUTE.match, os.listxattr(path)):
            yield Entry("a file manager's tags", os.getxattr(path, name).hex(), name)


def _companions(source: Source, search: str) -> list[tuple[str, _Opener]]:
    path = source.location
    if member := source.member:
        others = (each for each in _samples(member.shard, search)[_key(member)] if each.name != member.name)
        return [(each.name, partial(_in_memory, each.read)) for each in others]
    if is_url(path):
        urls = (stem + suffix for stem in (path, os.path.splitext(path)[0]) for suffix in _OBJECT_SUFFIXES)
        return [(url, partial(_in_memory, partial(remote_of(url).read, url))) for url in urls]
    folder, name = os.path.split(path)
    keys = {name.casefold(), os.path.splitext(name)[0].casefold(), name.casefold()[:_TAKEOUT_LENGTH]}
    names = {each for key in keys for each in _other_files(folder, search).get(key, ())} - {name}
    return [(each, partial(_opened, os.path.join(folder, each))) for each in names]


def _opened(path: str) -> io.BufferedIOBase:
    if not os.path.isfile(path):
        raise InputError("not a regular file")
    return open(path, "rb")


def _in_memory(read: Callable[[], bytes]) -> io.BufferedIOBase:
    return io.BytesIO(read())


@lru_cache(maxsize=2)
def _samples(shard: str, search: str) -> dict[str, list[Member]]:
    """Return a shard's members by their WebDataset keys."""
    found = defaultdict(list)
    for _, member in members(shard):
        found[_key(member)].append(member)
    return found


def _key(member: Member) -> str:
    folder, name = os.path.split(member.name)
    return os.path.join(folder, name.partition(".")[0])


@lru_cache(maxsize=16)
def _other_files(folder: str, search: str) -> dict[str, list[str]]:
    """Return the names of a folder's files that are no photos, by each name or stem of a photo they may belong to."""
    found = defaultdict(list)
    with os.scandir(folder) as listing:
        for entry in listing:
            if not entry.name.lower().endswith(PICKED_EXTENSIONS) and not entry.is_dir():
                for owner in _owners(entry.name.casefold()):
                    found[owner].append(entry.name)
    return found


def _owners(name: str) -> list[str]:
    takeout = re.fullmatch(r"(.*?)(\(\d+\))?\.json", name, re.DOTALL)
    if named := _NAMED_PHOTO.match(name):
        stem, extension = named.groups()
        if takeout and takeout[2]:  # Takeout's a.jpg(1).json belongs to a(1).jpg.
            return [stem + takeout[2] + extension]
        # darktable's a_01.jpg.xmp holds a second edit of a.jpg.
        return [stem + extension, re.sub(r"_\d\d$", "", stem) + extension][: 2 if name.endswith(".xmp") else 1]
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)] + ([takeout[1]] if takeout else [])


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
