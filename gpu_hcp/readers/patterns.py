"""Expands the braces and globs in an input's name, on disks and in remote stores.

Braces work as in a shell: ``{a,b}``, ``{000..127}``, ``{0..90..10}`` and ``{a..f}``. They can be nested or repeated.
"""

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
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.urls import is_http, is_url, origin_of, without_query
from gpu_hcp.readers.containers import SEPARATOR, split_member_path
from gpu_hcp.readers.exclusion import PICKED_EXTENSIONS, is_hidden

MAX_NAMES = 100_000
_MAX_BRACES = 100
_NUMBERS = re.compile(r"(-?[0-9]{1,100})\.\.(-?[0-9]{1,100})(?:\.\.-?([0-9]{1,100}))?")
_LETTERS = re.compile(r"[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]")
_SPECIAL = re.compile(r"[*?\[{]")
_WILDCARD = re.compile(r"[*?]|\[.+\]")
_BRACES = re.compile(r"\{.*(?:,|\.\.).*\}")
_EXTENSION_CHOICE = re.compile(r"(.*)(\.\{[^{}/]*,[^{}/]*\})", re.DOTALL)


def expand_braces(text: str) -> list[str]:
    """Return the names that ``text`` stands for, in order. Braces with no comma or range in them stay as they are.

    Raises UsageError, before making them, if there would be more than ``MAX_NAMES``.

    >>> expand_braces("{a,b}-{08..09}.tar")
    ['a-08.tar', 'a-09.tar', 'b-08.tar', 'b-09.tar']
    """
    if text.count("{") > _MAX_BRACES:
        raise UsageError(f"it has more than {_MAX_BRACES} braces. Give the names in an @list")
    names, done = [""], 0
    for start, end in _outer_braces(text):
        choices = _choices(text[start + 1 : end])
        _check_count(len(names) * len(choices))
        names = [name + text[done:start] + choice for name in names for choice in choices]
        done = end + 1
    return [name + text[done:] for name in names]


def _outer_braces(text: str) -> list[tuple[int, int]]:
    """Return the positions of each pair of braces that is inside no other."""
    opened: list[int] = []
    pairs: list[tuple[int, int]] = []
    for position, character in enumerate(text):
        if character == "{":
            opened.append(position)
        elif character == "}" and opened:
            start = opened.pop()
            pairs = [*(pair for pair in pairs if pair[0] < start), (start, position)]
    return pairs


def _choices(inside: str) -> list[str]:
    """Return the alternatives that the text inside one pair of braces stands for."""
    if match := _NUMBERS.fullmatch(inside):
        is_padded = any(re.match(r"-?0\d", bound) for bound in (match[1], match[2]))
        width = max(len(match[1]), len(match[2])) if is_padded else 0
        return [str(number).zfill(width) for number in _inclusive(int(match[1]), int(match[2]), int(match[3] or 1))]
    if _LETTERS.fullmatch(inside):
        return [chr(code) for code in _inclusive(ord(inside[0]), ord(inside[-1]), 1)]
    parts = list(_split_at_commas(inside))
    if len(parts) == 1:
        return [f"{{{name}}}" for name in expand_braces(inside)]
    choices: list[str] = []
    for part in parts:
        choices += expand_braces(part)
        _check_count(len(choices))
    return choices


def _split_at_commas(text: str) -> Iterator[str]:
    depth = start = 0
    for position, character in enumerate(text):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if character == "," and depth == 0:
            yield text[start:position]
            start = position + 1
    yield text[start:]


def _inclusive(first: int, last: int, step: int) -> range:
    step = max(step, 1)
    _check_count(abs(last - first) // step + 1)
    return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)


def _check_count(count: int) -> None:
    if count > MAX_NAMES:
        raise UsageError(f"its braces give more names than the limit of {MAX_NAMES:,}. Give their folder, or a glob")


class Match(NamedTuple):
    """One of the names that a pattern stands for."""

    name: str
    base: str | None = None
    """For a glob's match, the folder in which the pattern starts, with its slash. It is a prefix of ``name``."""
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
    """Expands patterns. It caches the latest folder listings, so use a new one for each pass over the inputs."""

    def __init__(self) -> None:
        self._entries = lru_cache(8)(_entries)

    def expand(self, name: str) -> list[Match | Unmatched] | None:
        """Return the names that a pattern stands for, or None if ``name`` is not a pattern or exists literally.

        Braces give their names whether or not those exist. A folder in the path that exists literally is not expanded.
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
        matches: list[Match | Unmatched] = []
        for expanded in expand_braces(stem):
            if _WILDCARD.search(expanded):
                matches += self._glob(base, expanded, extensions, end)
            else:
                matches.append(Match(base + expanded + end))
        return matches

    def _glob(self, base: str, stem: str, extensions: str, end: str) -> list[Match | Unmatched]:
        """Return one glob's sorted matches, followed by an ``Unmatched`` if there are none or a listing failed."""
        glob = base + stem + extensions + end
        matches: dict[str, Match] = {}
        errors: list[str] = []
        for extension in expand_braces(extensions):
            parts = (stem + extension).split("/")
            has_extension = re.search(r"\.\w+$", parts[-1]) is not None
            for name, is_folder in self._find(base, parts, errors):
                matches[name] = Match(name + end, base, glob, is_folder, not (is_folder or has_extension or end))
        results: list[Match | Unmatched] = [matches[name] for name in sorted(matches)]
        if errors or not results:
            results.append(Unmatched(glob, errors[0] if errors else None))
        return results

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
                # Links are not followed, because they could form a cycle.
                waiting += [(f"{subfolder}/", [part, *rest]) for subfolder in below if not os.path.islink(subfolder)]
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
    """Split a name into its leading literal folders and the rest, which holds the pattern."""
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
