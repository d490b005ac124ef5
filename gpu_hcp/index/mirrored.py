"""Files that an index keeps twice, because no photo could give them back: its model and the user's answers."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import replacing
from gpu_hcp.index.manifest import COPY_SUFFIX, StoredFile


class Recovered(NamedTuple):
    content: bytes | None
    """The file's bytes, or None if neither the file nor its copy is intact."""
    faults: dict[Path, str]
    """For each of the two that was found to be bad: ``missing``, ``damaged`` or ``unreadable (the cause)``."""


def write_mirrored(folder: Path, name: str, content: bytes) -> StoredFile:
    """Write a file and its copy. They count once a manifest names the file."""
    for path in (folder / name, folder / (name + COPY_SUFFIX)):
        with replacing(path) as stream:
            stream.write(content)
    return StoredFile(name, hashlib.sha256(content).hexdigest(), len(content))


def read_mirrored(folder: Path, file: StoredFile, check_both: bool = False) -> Recovered:
    """Read a file, or else its copy. With ``check_both``, the copy is checked even if the file is intact."""
    intact, faults = None, {}
    for path in (folder / file.name, folder / (file.name + COPY_SUFFIX)):
        if intact is not None and not check_both:
            break
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            faults[path] = "missing"
        except OSError as error:
            faults[path] = f"unreadable ({error.strerror})"
        else:
            if hashlib.sha256(content).hexdigest() == file.checksum:
                intact = content
            else:
                faults[path] = "damaged"
    return Recovered(intact, faults)


def restore_mirrored(folder: Path, file: StoredFile) -> dict[Path, str]:
    """Rewrite whichever of the two is bad from the other, and return what was wrong. Needs the lock.

    If both are bad, nothing is written or returned: whoever needs the content reports that.
    """
    content, faults = read_mirrored(folder, file, check_both=True)
    if content is None:
        return {}
    for path in faults:
        with replacing(path) as stream:
            stream.write(content)
    return faults


class LostFileError(StorageError):
    """Neither a file nor its copy is intact."""
