"""Reads ``@list.txt`` and ``@-``: one path a line."""

import io
import os
import sys
from collections.abc import Iterator

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import open_bytes
from gpu_hcp.core.urls import is_url


def is_list(item: object) -> bool:
    """A file or folder whose name really starts with ``@`` is taken as itself."""
    return isinstance(item, str) and item.startswith("@") and not os.path.lexists(item)


def can_reread(item: str) -> bool:
    return item != "@-" and os.path.isfile(os.path.expanduser(item[1:]))


def listed_paths(item: str) -> Iterator[str]:
    """Yields the paths as they arrive. Bytes that are not UTF-8 stay, since file names may hold them."""
    try:
        file = sys.stdin.fileno() if item == "@-" else os.path.expanduser(item[1:])
        stream = open_bytes(item[1:]) if is_url(item[1:]) else open(file, "rb", closefd=item != "@-")  # noqa: SIM115
        with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="surrogateescape") as lines:
            for number, line in enumerate(lines, 1):
                if "\0" in line:
                    raise InputError(f"{item}, line {number}: not UTF-8 text. Save the list as UTF-8, one path a line")
                path = line.rstrip("\n")
                # File managers quote the paths that they copy, but a name may also really end in a space.
                bare = path.strip().strip('"')
                if bare:
                    yield path if bare == path or os.path.lexists(path) else bare
    except OSError as error:
        raise InputError(
            f"cannot read the list {item}: {error.strerror or error}. "
            "After @, give a text file with one path a line, or - for standard input"
        ) from error
