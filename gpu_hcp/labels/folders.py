"""Lists and reads folders of label files."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.readers.exclusion import is_hidden


def walk(folder: Path) -> list[Path]:
    """Return the files in and below ``folder`` that are not hidden, sorted by name within each folder."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}. Give a readable folder")

    files = []
    # Data sets are often assembled from symbolic links, so links are followed, except to a parent or a visited folder.
    top = Path(os.path.realpath(folder))
    visited = set(top.parents)
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(os.path.realpath(parent))) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        files += [Path(parent, name) for name in sorted(names) if not is_hidden(name)]
    return files


def each_file(files: Iterable[Path], read: Callable[[Path], Iterable[Entry | Skipped]]) -> Iterator[Entry | Skipped]:
    """Apply ``read`` to files that each label one photo. A malformed file yields a ``Skipped``, and reading goes on."""
    for file in files:
        try:
            yield from list(read(file))
        except InputError as error:
            yield skipped_for(file, error)


def skipped_for(file: Path, error: InputError) -> Skipped:
    """Convert an error whose message has the form ``file, line 3: cause. Advice`` to a ``Skipped``."""
    message = str(error)
    if not message.startswith(str(file)):
        return Skipped(str(file), message)
    line, _, reason = message.removeprefix(str(file)).partition(": ")
    return Skipped(f"{file}{line}", reason)
