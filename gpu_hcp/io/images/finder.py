"""Turns files, folders, shards, lists and images in memory into a stream of sources, each file once."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import PurePath

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.files import StrPath
from gpu_hcp.io.images.lists import can_reread, is_list, listed_paths
from gpu_hcp.io.images.seen import SeenPaths
from gpu_hcp.io.images.shards import SEPARATOR, is_shard, members
from gpu_hcp.io.images.source import ImageInput, Picture, Source, absolute

PHOTO_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".avif", ".avifs", ".heic", ".heif", ".hif"),
)
# Where file servers and operating systems keep thumbnails and deleted files.
SYSTEM_FOLDERS = frozenset(
    {"@eadir", "@recycle", "#recycle", "#snapshot", "$recycle.bin", "__macosx", "lost+found"}
    | {"system volume information"}
)
_PICKED_EXTENSIONS = (*PHOTO_EXTENSIONS, ".tar")
_COMPRESSED_SHARDS = (".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_MISSING_HELD_BACK = 10_000


class Finder:
    """Yields sources lazily, in input order, and a folder's content in the order of its names.

    It remembers the folders that it has entered and a digest of each file that was named or linked to,
    but not the files that it met in folders. The attributes describe the latest pass.
    """

    def __init__(self, inputs: ImageInput | Iterable[ImageInput], exclude: Sequence[StrPath] = ()) -> None:
        single = isinstance(inputs, str | bytes | os.PathLike | Picture) or not isinstance(inputs, Iterable)
        self._inputs: Iterable[object] = [inputs] if single else inputs  # type: ignore[assignment]
        self._exclude = [os.path.realpath(path) for path in exclude]
        self._reset()

    def _reset(self) -> None:
        self.ignored = 0  # Other files, and hidden or excluded folders, which count as one each.
        self.unreadable: list[tuple[str, str]] = []  # (absolute folder or shard, reason)
        self.roots: list[str] = []  # The folders that were named, absolute.
        self.shards: list[str] = []  # Those that were named, absolute.
        # These hold real paths, so that links and other spellings of a path are recognised.
        self._entered: set[str] = set()
        self._taken = SeenPaths()
        self._taken_from = SeenPaths()  # The folders of the files in _taken.

    def count(self) -> int | None:
        """The number of sources, from a pass of its own; None if the inputs can be read only once."""
        if not isinstance(self._inputs, Collection):
            return None
        if any(is_list(item) and not can_reread(item) for item in self._inputs):
            return None
        return sum(1 for _ in Finder(self._inputs, self._exclude))

    def __iter__(self) -> Iterator[Source]:
        self._reset()
        # Missing files are held back until something exists, as all missing is one mistake, not many.
        missing: list[Source] = []
        first_missing, any_exists, position = "", False, 0
        for position, item in enumerate(self._items(), 1):
            if isinstance(item, str) and not any_exists and not _exists(item):
                first_missing = first_missing or item
                missing.extend(self._named(item))
                if len(missing) == _MISSING_HELD_BACK:
                    yield from missing
                    missing.clear()
                continue
            any_exists = True
            yield from missing
            missing.clear()
            if isinstance(item, str):
                yield from self._named(item)
            else:
                yield Source(f"<image {position}>", picture=item)
        if position and not any_exists:
            others = f", nor any of the {position - 1} other paths" if position > 1 else ""
            raise InputError(
                f"there is no file or folder {first_missing!r}{others}. "
                f"Check the spelling; relative paths start from {os.getcwd()}"
            )

    def _items(self) -> Iterator[str | Picture]:
        for item in self._inputs:
            if isinstance(item, Picture):
                yield item
            elif not isinstance(item, str | os.PathLike):
                raise InputError(
                    f"cannot read a photo from {type(item).__name__}. Give paths, PIL images or uint8 arrays"
                )
            elif is_list(item):
                yield from listed_paths(os.fspath(item))
            else:
                yield os.fsdecode(item)

    def _named(self, name: str) -> Iterator[Source]:
        if os.path.isdir(name):
            yield from self._walk(name)
            return
        source = Source.of_file(name)
        if source.member:
            real = os.path.realpath(source.member.shard)
            if not self._is_found(real) and self._taken.add(real + SEPARATOR + source.member.name):
                self._taken_from.add(real)
                yield source
        elif not os.path.exists(name):
            if self._taken.add(source.location):
                yield source
        elif self._take(os.path.realpath(name)):
            if is_shard(name) or name.lower().endswith(_COMPRESSED_SHARDS):
                self.shards.append(source.location)
                yield from self._unpacked(source)
            else:
                yield source

    def _unpacked(self, shard: Source) -> Iterator[Source]:
        real = os.path.realpath(shard.location)
        some_taken = real in self._taken_from
        try:
            for stored, member in members(shard.location):
                if not stored.lower().endswith(PHOTO_EXTENSIONS) or any(map(is_hidden, stored.split("/"))):
                    self.ignored += 1
                elif not (some_taken and real + SEPARATOR + member.name in self._taken):
                    yield shard.inside(member)
        except InputError as error:
            self.unreadable.append((shard.location, str(error)))
            yield replace(shard, error=str(error))

    def _is_found(self, real: str) -> bool:
        folder, name = os.path.split(real)
        return (folder in self._entered and _is_picked(name)) or real in self._taken

    def _take(self, real: str) -> bool:
        """Claims a file that was named or linked to; False if it is found another way."""
        folder, name = os.path.split(real)
        if folder in self._entered and _is_picked(name):
            return False
        self._taken_from.add(folder)
        return self._taken.add(real)

    def _walk(self, spelled: str) -> Iterator[Source]:
        root, real_root = absolute(spelled), os.path.realpath(spelled)
        if root not in self.roots:
            self.roots.append(root)
        prefix = os.path.join(spelled, "")
        # An explicit stack, because folders can nest deeper than Python can recurse.
        stack: list[tuple[str, str, Iterator[os.DirEntry[str]]]] = []

        def enter(relative: str, real: str) -> Iterator[Source]:
            if real in self._entered:
                return
            try:
                with os.scandir(real) as listing:
                    entries = sorted(listing, key=attrgetter("name"))
                # A folder can allow listing but forbid entering, which would fail every entry.
                os.stat(os.path.join(real, "."))
            except OSError as error:
                reason = f"cannot list the folder: {error.strerror}"
                source = Source(prefix + relative if relative else spelled, root, relative, error=reason)
                if (source.location, reason) not in self.unreadable:
                    self.unreadable.append((source.location, reason))
                    yield source
                return
            self._entered.add(real)
            stack.append((os.path.join(relative, ""), real, iter(entries)))

        yield from enter("", real_root)
        while stack:
            folder, real_folder, entries = stack[-1]
            some_taken = real_folder in self._taken_from
            for entry in entries:
                name, linked = entry.name, entry.is_symlink()
                real = os.path.realpath(entry.path) if linked else entry.path
                if os.path.isdir(real) if linked else entry.is_dir():
                    if is_hidden(name) or real in self._exclude:
                        self.ignored += 1
                    elif not linked or _leads_elsewhere(real, real_root, real_folder):
                        yield from enter(folder + name, real)
                        break
                elif not _is_picked(name):
                    self.ignored += 1
                elif self._follows(real, real_root) if linked else not (some_taken and real in self._taken):
                    source = Source(prefix + folder + name, root, folder + name)
                    if is_shard(name):
                        yield from self._unpacked(source)
                    else:
                        yield source
            else:
                stack.pop()

    def _follows(self, real: str, real_root: str) -> bool:
        """Whether a link to a file is yielded. A dangling one is, so that it fails by name."""
        if not os.path.isfile(real):
            return True
        return not (_is_reached(real, real_root) and _is_picked(os.path.basename(real))) and self._take(real)


def is_hidden(name: str) -> bool:
    return (name.startswith(".") and name not in (".", "..")) or name.lower() in SYSTEM_FOLDERS


def _exists(name: str) -> bool:
    return os.path.lexists(name) or Source.of_file(name).member is not None


def _is_picked(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(_PICKED_EXTENSIONS)


def _is_reached(real: str, real_root: str) -> bool:
    """Whether the walk gets to ``real`` with no link. That name is preferred, as links come and go."""
    prefix = os.path.join(real_root, "")
    return real.startswith(prefix) and not any(map(is_hidden, real[len(prefix) :].split(os.sep)))


def _leads_elsewhere(real: str, real_root: str, real_folder: str) -> bool:
    """A link to a parent folder is not followed: it would bring in everything around the root."""
    leads_up = any(PurePath(inner).is_relative_to(real) for inner in (real_root, real_folder))
    return not leads_up and not _is_reached(real, real_root)
