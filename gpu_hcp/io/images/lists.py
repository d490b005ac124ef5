"""Reads ``@list.txt`` and ``@-``: one path a line."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import open_bytes
from gpu_hcp.core.remote import remote_of
from gpu_hcp.core.urls import checked_url, holds_secret, is_url
from gpu_hcp.io.images.shards import SEPARATOR
from gpu_hcp.io.images.source import Source

_STREAM = "/<stdin>"
"""Stands for the path of a list that has none that lasts, such as a pipe."""


def is_list(item: object) -> bool:
    """A file or folder whose name really starts with ``@`` is taken as itself."""
    return isinstance(item, str) and item.startswith("@") and not os.path.lexists(item)


def can_reread(item: str) -> bool:
    return item != "@-" and os.path.isfile(os.path.expanduser(item[1:]))


def listed_paths(item: str) -> Iterator[tuple[int, str]]:
    """Yield line numbers and paths as they arrive. Bytes that are not UTF-8 stay, since file names may hold them."""
    try:
        file = sys.stdin.fileno() if item == "@-" else os.path.expanduser(item[1:])
        stream = open_bytes(item[1:]) if is_url(item[1:]) else open(file, "rb", closefd=item != "@-")  # noqa: SIM115
        with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as lines:
            for number, line in enumerate(lines, 1):
                if "\0" in line:
                    raise InputError(f"{item}, line {number}: not UTF-8 text. Save the list as UTF-8, one path a line")
                path = line.rstrip("\n")
                if sys.getfilesystemencoding() == "ascii":  # In that locale, other letters are known only as bytes.
                    path = os.fsdecode(path.encode(errors="surrogateescape"))
                # File managers quote the paths that they copy, but a name may also really end in a space.
                bare = path.strip().strip('"')
                if bare:
                    yield number, path if bare == path or os.path.lexists(path) else bare
    except OSError as error:
        raise InputError(
            f"cannot read the list {item}: {error.strerror or error}. "
            "After @, give a text file with one path a line, or - for standard input"
        ) from error


def check_line(path: str) -> None:
    """Raise InputError for a URL that cannot be used. The message does not repeat it."""
    if is_url(path):
        checked_url(path)
        with suppress(OSError):  # A store that is away fails its photos by name.
            remote_of(path)
    elif ("=" in path or "://" in path) and holds_secret(path) and not os.path.lexists(path):
        raise InputError("it is neither a file nor a URL, and seems to hold a password or a signature")


def location_of(item: str) -> str:
    """Return the absolute name below which an index records the failures of a list's lines."""
    if is_url(item[1:]):
        return Source.of_file(item[1:]).location
    is_lasting = can_reread(item) and not item.startswith(("@/dev/fd/", "@/dev/stdin", "@/proc/"))
    return Source.of_file(os.path.expanduser(item[1:])).location if is_lasting else _STREAM


def failed_line(item: str, number: int, reason: str) -> Source:
    """Return a source that fails under its line's number, so that the line's text is neither shown nor stored."""
    name, location = f"{item}, line {number}", location_of(item)
    if location == _STREAM:
        return Source(name, location, f"line {number}", error=reason)
    file = Source.of_file(location)
    return Source(name, file.root, f"{file.path}{SEPARATOR}line {number}", error=reason)
