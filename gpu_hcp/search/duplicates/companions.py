"""Lists a photo's or video's data outside its file: sidecars, other files with its name, and a file manager's tags."""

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
from gpu_hcp.core.store import Store
from gpu_hcp.core.urls import is_url
from gpu_hcp.decode.video import VIDEO_EXTENSIONS
from gpu_hcp.metadata.takeout_names import takeout_files_among
from gpu_hcp.readers.containers import Member, members
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS
from gpu_hcp.readers.sources import Source
from gpu_hcp.readers.tar import TarReader
from gpu_hcp.readers.video import is_video
from gpu_hcp.search.duplicates.metadata import OTHER, Entry, xmp_entries

_OBJECT_SUFFIXES = (".xmp", ".json", ".txt")
"""The only suffixes tried in a bucket, where listing a folder would list everything below it."""
_OBJECT_STILLS = (".heic", ".jpg", ".jpeg", ".dng")
_MAX_SIDECAR_BYTES = 1 << 26
_TAKEOUT_LENGTH = 46
"""Google Takeout cuts the name of a JSON file to this many characters, before any "(1)" and the extension."""
_NAMED_PHOTO = re.compile(rf"(.*)({'|'.join(map(re.escape, (*PHOTO_EXTENSIONS, *VIDEO_EXTENSIONS)))})[.(]", re.DOTALL)
_USER_ATTRIBUTE = re.compile(r"user\..*(tag|comment|rating)", re.IGNORECASE)
_Opener = Callable[[], io.BufferedIOBase]


def companion_entries(source: Source, embedded: Set[Entry], orientation: int, search: str) -> Iterator[Entry]:
    """Yield the entries of a photo's companion files, except sidecar fields that repeat the ``embedded`` entries.

    ``search`` identifies the current search. A worker caches its listings of folders and shards under it.
    """
    path = source.location
    if is_video(path) and not source.member and _belongs_to_a_photo(path, search):
        yield Entry("a photo that it may belong to, as a Live Photo's clip does", path)
    for name, opener in _companions(source, search):
        suffix = os.path.splitext(name)[1].lower()
        kind = f"a {suffix} file beside it"
        try:
            with opener() as stream:
                if suffix == ".xmp":
                    with suppress(InputError):
                        yield from _without_repeats(xmp_entries(stream.read(_MAX_SIDECAR_BYTES), orientation), embedded)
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
    """Return the name of each possible companion file, with a function that opens it."""
    path = source.location
    if member := source.member:
        others = (other for other in _samples(member.shard, search)[_key(member)] if other.name != member.name)
        return [(other.name, partial(_in_memory, other.read)) for other in others]
    if is_url(path):
        urls = (stem + suffix for stem in (path, os.path.splitext(path)[0]) for suffix in _OBJECT_SUFFIXES)
        return [(url, partial(_in_memory, partial(remote_of(url).read, url))) for url in urls]
    folder, name = os.path.split(path)
    names = {other for key in _keys(name) for other in _other_files(folder, search).get(key, ())} - {name}
    if is_video(name):
        names = {other for other in names if not is_video(other)}
    return [(other, partial(_opened, os.path.join(folder, other))) for other in names]


def _keys(name: str) -> set[str]:
    """Return the names under which ``_other_files`` lists the companions of the file ``name``."""
    return {name.casefold(), os.path.splitext(name)[0].casefold(), name.casefold()[:_TAKEOUT_LENGTH]}


def _belongs_to_a_photo(video: str, search: str) -> bool:
    """Return whether the video is a companion of a photo beside it."""
    if is_url(video):
        stem = os.path.splitext(video)[0]
        return any(Store.stamp(stem + end).size > 0 for still in _OBJECT_STILLS for end in (still, still.upper()))
    folder, name = os.path.split(video)
    return not _photo_keys(folder, search).isdisjoint(_owners(name.casefold()))


@lru_cache(maxsize=16)
def _photo_keys(folder: str, search: str) -> set[str]:
    return {key for name in os.listdir(folder) if name.lower().endswith(PHOTO_EXTENSIONS) for key in _keys(name)}


def _opened(path: str) -> io.BufferedIOBase:
    if not os.path.isfile(path):
        raise InputError("not a regular file")
    return open(path, "rb")


def _in_memory(read: Callable[[], bytes]) -> io.BufferedIOBase:
    return io.BytesIO(read())


@lru_cache(maxsize=2)
def _samples(shard: str, search: str) -> dict[str, list[Member]]:
    """Return a shard's members by their WebDataset keys."""
    samples = defaultdict(list)
    for _, member in members(shard):
        samples[_key(member)].append(member)
    return samples


def _key(member: Member) -> str:
    """Return the member's WebDataset key: its path up to the first dot of the file name."""
    folder, name = os.path.split(member.name)
    return os.path.join(folder, name.partition(".")[0])


@lru_cache(maxsize=16)
def _other_files(folder: str, search: str) -> dict[str, list[str]]:
    """Map each possible photo name or stem to the non-photo files in ``folder`` that would belong to it."""
    by_owner = defaultdict(list)
    with os.scandir(folder) as listing:
        names = sorted(entry.name for entry in listing if not entry.is_dir())
    for name in names:
        if not name.lower().endswith((*PHOTO_EXTENSIONS, *TarReader.extensions)):
            for owner in _owners(name.casefold()):
                by_owner[owner].append(name)
    for owner, files in takeout_files_among(names, [name for name in names if name.lower().endswith(".json")]).items():
        by_owner[owner.casefold()] += files
    return by_owner


def _owners(name: str) -> list[str]:
    """Return the names or stems of the photos that a companion file called ``name`` may belong to."""
    takeout = re.fullmatch(r"(.*?)(\(\d+\))?\.json", name, re.DOTALL)
    if named := _NAMED_PHOTO.match(name):
        stem, extension = named.groups()
        if takeout and takeout[2]:  # Takeout's a.jpg(1).json belongs to a(1).jpg.
            return [stem + takeout[2] + extension]
        if name.endswith(".xmp"):  # darktable's a_01.jpg.xmp holds a second edit of a.jpg.
            return [stem + extension, re.sub(r"_\d\d$", "", stem) + extension]
        return [stem + extension]
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)] + ([takeout[1]] if takeout else [])


def _without_repeats(sidecar: set[Entry], embedded: Set[Entry]) -> list[Entry]:
    """Return the sidecar's entries, without those that repeat the photo's EXIF and IPTC fields under XMP names."""
    known = {_normalised(line) for entry in embedded for line in entry.value.split("\n")}

    def is_repeated(entry: Entry) -> bool:
        mirrors = re.match(r"\{http://(ns\.adobe\.com/(tiff|exif|photoshop)|cipa\.jp|iptc\.org)/", entry.field)
        return entry.kind == OTHER and bool(mirrors) and set(map(_normalised, entry.value.split("\n"))) <= known

    return [entry for entry in sidecar if not is_repeated(entry)]


def _normalised(value: str) -> str:
    """Normalise a number, so that its fraction and decimal forms compare equal. Return other text unchanged."""
    if re.fullmatch(r"-?\d{1,20}(\.\d{1,20}|/0*[1-9]\d{0,20})?", value):
        return f"{float(Fraction(value)):.6g}"
    return value
