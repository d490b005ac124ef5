"""Expands the braces and globs in an input's name, on disks and in stores."""

import fnmatch
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import is_http, is_url, origin_of, without_query
from gpu_hcp.io.images.braces import expand_braces
from gpu_hcp.io.images.exclusion import PICKED_EXTENSIONS, is_hidden
from gpu_hcp.io.images.shards import SEPARATOR, split_member_path
from gpu_hcp.io.store import Entry, Store

_SPECIAL = re.compile(r"[*?\[{]")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_BRACES = re.compile(r"\{.*(?:,|\.\.).*\}")
_EXTENSION_CHOICE = re.compile(r"(.*)(\.\{[^{}/]*,[^{}/]*\})", re.DOTALL)


class Match(NamedTuple):
    """One of the names that a pattern stands for."""

    name: str
    base: str | None = None
    """If a glob found it: the folder in which the pattern starts, with its slash. The name begins with that."""
    glob: str | None = None
    """The glob that found it."""
    is_folder: bool = False
    is_any_file: bool = False
    """Whether it is a file, and the glob left its extension open."""


class Unmatched(NamedTuple):
    """A glob that found nothing, or that may have missed something."""

    name: str
    error: str | None = None
    """Why a folder could not be listed."""


def is_pattern(name: str) -> bool:
    """Return whether a name has braces or wildcards. A web URL's query string and a member's name never count."""
    if not _SPECIAL.search(name):
        return False
    _, path, _ = _parts(name)
    return bool(_WILDCARD.search(path) or _BRACES.search(path))


class Patterns:
    """Expands names. It remembers the latest listings, so it serves one pass over the inputs."""

    def __init__(self) -> None:
        self._entries = lru_cache(8)(_entries)

    def expand(self, name: str) -> list[Match | Unmatched] | None:
        """Return what a name stands for, or None if it is no pattern or really exists.

        Braces give their names whether or not those exist. A folder of the name that really exists is taken as itself.
        Raises UsageError if the braces give too many names.
        """
        if not is_pattern(name):
            return None
        start, path, end = _parts(name)
        if _exists(start + path + end.partition(SEPARATOR)[0]):
            return None
        base, rest = _split_at_pattern(start, path)
        # In *.{jpg,png}, it is no mistake if one of the extensions does not occur.
        stem, extensions = rest, ""
        if (choice := _EXTENSION_CHOICE.fullmatch(rest)) and _WILDCARD.search(choice[1].rpartition("/")[2]):
            stem, extensions = choice.groups()
        try:
            expand_braces(rest)
        except UsageError as error:
            raise UsageError(f"cannot expand {name}: {error}") from None
        found: list[Match | Unmatched] = []
        for each in expand_braces(stem):
            if _WILDCARD.search(each):
                found += self._glob(base, each, extensions, end)
            else:
                found.append(Match(base + each + end))
        return found

    def _glob(self, base: str, stem: str, extensions: str, end: str) -> list[Match | Unmatched]:
        glob = base + stem + extensions + end
        matches: dict[str, Match] = {}
        errors: list[str] = []
        for extension in expand_braces(extensions):
            parts = (stem + extension).split("/")
            has_extension = re.search(r"\.\w+$", parts[-1]) is not None
            for name, is_folder in self._find(base, parts, errors):
                matches[name] = Match(name + end, base, glob, is_folder, not (is_folder or has_extension or end))
        found: list[Match | Unmatched] = [matches[name] for name in sorted(matches)]
        if errors or not found:
            found.append(Unmatched(glob, errors[0] if errors else None))
        return found

    def _find(self, base: str, parts: list[str], errors: list[str]) -> Iterator[tuple[str, bool]]:
        """Yield each name below ``base`` that matches the parts of a path, and whether it is a folder."""
        waiting = [(base, parts)]
        while waiting:
            folder, (part, *rest) = waiting.pop()
            if part in ("", "**") and not any(rest):  # The folder itself stands for all that is in it.
                if Store.entry(folder or ".") is Entry.FOLDER:
                    yield folder.removesuffix("/") or folder or ".", True
                continue
            if rest and not _WILDCARD.search(part):
                waiting.append((f"{folder}{part}/", rest))
                continue
            try:
                entries = self._entries(folder, _SPECIAL.split(part)[0] if is_url(folder) else "")
            except (FileNotFoundError, NotADirectoryError, ValueError):
                continue
            except OSError as error:
                errors.append(f"cannot list {folder or '.'}: {error.strerror}")
                continue
            if part == "**":
                below = (f"{folder}{name}" for name, is_folder in entries.items() if is_folder and not is_hidden(name))
                # A link could lead back up, without end.
                waiting += [(f"{each}/", [part, *rest]) for each in below if not os.path.islink(each)]
                waiting.append((folder, rest))
                continue
            for name in [part] if part in entries else _matching(entries, part, is_http(folder)):
                if not rest:
                    yield folder + name, entries[name]
                elif entries[name]:
                    waiting.append((f"{folder}{name}/", rest))


def _parts(name: str) -> tuple[str, str, str]:
    """Split a name into a URL's host, the path in which patterns count, and a query string or a member's name."""
    file = without_query((split_member_path(name) or [name])[0])
    start = len(origin_of(name)) if is_url(name) else 0
    return name[:start], file[start:], name[len(file) :]


def _exists(name: str) -> bool:
    if not is_url(name):
        return os.path.lexists(name)
    store = remote_of(name)
    with suppress(OSError):
        if is_http(name) and store.is_folder(name):
            # Some web servers answer every unknown name with a page, which looks like a folder with no photos.
            entries = store.entries(name.rstrip("/")).items()
            return any(status.is_folder or each.lower().endswith(PICKED_EXTENSIONS) for each, status in entries)
        store.info(name)
        return True
    return not is_http(name) and Store.entry(name) is Entry.FOLDER


def _split_at_pattern(start: str, path: str) -> tuple[str, str]:
    """Split a name after the last of its folders that is to be taken as itself."""
    *folders, last = path.split("/")
    base = start
    for number, folder in enumerate(folders):
        if _SPECIAL.search(folder) and not _exists(base + folder):
            return base, "/".join([*folders[number:], last])
        base += folder + "/"
    return base, last


def _entries(folder: str, prefix: str) -> dict[str, bool]:
    """Return the names in a folder, and whether each is a folder. Raises OSError."""
    if is_url(folder):
        entries = remote_of(folder).entries(folder.removesuffix("/"), prefix)
        return {name: status.is_folder for name, status in entries.items()}
    names, folders, links = Store.listing(folder or ".")
    return {name: name in folders or (name in links and os.path.isdir(folder + name)) for name in names}


def _matching(names: dict[str, bool], glob: str, are_escaped: bool) -> Iterator[str]:
    """Yield the names that match. Hidden ones do only if the glob starts with their first character."""
    matches = re.compile(fnmatch.translate(glob)).match
    for name in names:
        if (matches(name) or (are_escaped and matches(unquote(name)))) and (name[:1] == glob[0] or not is_hidden(name)):
            yield name
