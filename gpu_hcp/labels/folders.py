"""Goes through folders of label files."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.readers.exclusion import is_hidden


def walk(folder: Path) -> list[Path]:
    """The files in and below ``folder`` that are not hidden, in the order of their names."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}. Give a readable folder")

    files = []
    # Links are followed, since data sets are often put together from them, but not to a parent.
    top = Path(os.path.realpath(folder))
    entered = set(top.parents)
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(os.path.realpath(parent))) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        files += [Path(parent, name) for name in sorted(names) if not is_hidden(name)]
    return files


def each_file(files: Iterable[Path], read: Callable[[Path], Iterable[Entry | Skipped]]) -> Iterator[Entry | Skipped]:
    """Reads files that each label one photo. One that is malformed is skipped, and the rest go on."""
    for file in files:
        try:
            yield from list(read(file))
        except InputError as error:
            yield skipped_for(file, error)


def skipped_for(file: Path, error: InputError) -> Skipped:
    """Splits a message of the form ``file, line 3: cause. Advice``."""
    message = str(error)
    if not message.startswith(str(file)):
        return Skipped(str(file), message)
    line, _, reason = message.removeprefix(str(file)).partition(": ")
    return Skipped(f"{file}{line}", reason)
