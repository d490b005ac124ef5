"""Opens the user's text files, with errors that name the file and the line."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath

MAX_TEXT_BYTES = 1 << 32
_START_BYTES = 1 << 14
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Convert an OSError inside the block to an InputError about ``path``."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Give a readable file") from error


def read_start(path: StrPath) -> bytes:
    """Return enough of a label file to recognise its format. Raises InputError unless it is a readable file."""
    with reading(path):
        status = os.stat(path)
        # This is checked first, because opening a pipe would block.
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: not a regular file. Save it as one first")
        if status.st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_TEXT_BYTES >> 30} GiB. Give a part of it")
        with open(path, "rb") as stream:
            return stream.read(_START_BYTES)


def read_lines(path: StrPath) -> Iterator[str]:
    """Yield the lines of a UTF-8 file, with their line endings. Raises InputError if it is not UTF-8 text."""
    with reading(path), open(path, encoding="utf-8-sig", errors="surrogateescape") as lines:
        for number, line in enumerate(lines, 1):
            if _NOT_TEXT.search(line):
                raise InputError(
                    f'{path}, line {number}: not UTF-8 text. Save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8")'
                )
            yield line
