"""The model file: HDF5, behind a header with the format version and a checksum."""

import hashlib
import json
from contextlib import suppress

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import StrPath, open_bytes
from gpu_hcp.io import storage
from gpu_hcp.io.storage import Tree

FORMAT_VERSION = 2
TAUGHT_FORMAT_VERSION = 3
"""Only taught models need it. The others keep their bytes, so that indexes of two releases can still be merged."""
MAGIC = b"gpu-hcp model\n"
HEADER_BYTES = 512


def to_bytes(tree: Tree) -> bytes:
    version = TAUGHT_FORMAT_VERSION if "untaught" in tree else FORMAT_VERSION
    body = storage.encode(tree | {"format_version": version}, HEADER_BYTES)[HEADER_BYTES:]
    return _header(body, version) + body


def from_bytes(content: bytes, name: str) -> Tree:
    _check_magic(content, name)
    version = _version(content)
    if version > TAUGHT_FORMAT_VERSION:
        raise StorageError(
            f"{name} is a model of format {version}, and this release reads up to {TAUGHT_FORMAT_VERSION}. "
            "Upgrade gpu-hcp"
        )
    if content[:HEADER_BYTES] == _header(memoryview(content)[HEADER_BYTES:], version):
        return storage.decode(content)
    raise StorageError(f"{name} is damaged: its checksum is wrong. Restore it from a copy, or train it again")


def read(path: StrPath) -> bytes:
    """Looks at the first bytes before the rest, so that a huge file of another kind is refused at once."""
    try:
        with open_bytes(path) as stream:
            start = stream.read(len(MAGIC))
            _check_magic(start, str(path))
            return start + stream.read()
    except OSError as error:
        raise StorageError(
            f"cannot read the model {path}: {error.strerror}. Give a file made by gpu-hcp train"
        ) from error


def version_of(path: StrPath) -> int | None:
    with suppress(OSError), open(path, "rb") as stream:
        return _version(stream.read(HEADER_BYTES))
    return None


def _version(content: bytes) -> int:
    try:
        return int(json.loads(content[len(MAGIC) : HEADER_BYTES].rstrip(b"\0"))["format_version"])
    except (ValueError, KeyError, TypeError):
        return FORMAT_VERSION


def _check_magic(content: bytes, name: str) -> None:
    if not content.startswith(MAGIC):
        raise StorageError(f"{name} is not a gpu-hcp model, or is damaged. Give a file made by gpu-hcp train")


def _header(body: bytes | memoryview, version: int) -> bytes:
    fields = {"format_version": version, "sha256": hashlib.sha256(body).hexdigest()}
    return (MAGIC + json.dumps(fields).encode() + b"\n").ljust(HEADER_BYTES, b"\0")
