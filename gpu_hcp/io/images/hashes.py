"""The two hashes that identify a photo: one of its whole file, and one of its image data alone."""

import hashlib
import struct
from typing import NamedTuple

from xxhash import xxh3_128

HASH_BYTES = 16
NO_HASH = bytes(HASH_BYTES)

_JPEG_START, _PNG_START = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_JPEG_SEGMENT, _PNG_CHUNK = struct.Struct(">BBH"), struct.Struct(">I4s")
_START_OF_SCAN, _FIRST_METADATA_MARKER = 0xDA, 0xE0
_PNG_IMAGE_CHUNKS = frozenset({b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"fcTL", b"fdAT"})


class FileHashes(NamedTuple):
    content: bytes = NO_HASH
    """The start of the file's SHA-256."""
    picture: bytes = NO_HASH
    """Unchanged by any edit of metadata. It is ``NO_HASH`` for formats other than JPEG and PNG."""

    def known(self) -> tuple[bytes, ...]:
        return tuple(each for each in self if each != NO_HASH)


def hashes_of(data: bytes | memoryview) -> FileHashes:
    return FileHashes(content_hash_of(data), picture_hash_of(data))


def content_hash_of(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:HASH_BYTES]


def picture_hash_of(data: bytes | memoryview) -> bytes:
    """Hash a JPEG's or PNG's compressed image without decoding it. Other and malformed files give ``NO_HASH``."""
    try:
        if data[:3] == _JPEG_START:
            return _jpeg_hash(memoryview(data))
        if data[:8] == _PNG_START:
            return _png_hash(memoryview(data))
    except struct.error:
        return NO_HASH
    return NO_HASH


def _jpeg_hash(data: memoryview) -> bytes:
    """Hash the frame header, the tables, and all from the first scan on. Editors may reorder the tables."""
    tables, at = [], 2
    while True:
        lead, marker, length = _JPEG_SEGMENT.unpack_from(data, at)
        if lead != 0xFF or length < 2:
            return NO_HASH
        if marker == _START_OF_SCAN:
            break
        if marker < _FIRST_METADATA_MARKER:
            tables.append(data[at : at + 2 + length].tobytes())
        at += 2 + length
    digest = xxh3_128(b"".join(sorted(tables)))
    digest.update(data[at:])
    return digest.digest()


def _png_hash(data: memoryview) -> bytes:
    digest, at = xxh3_128(), len(_PNG_START)
    while True:
        length, kind = _PNG_CHUNK.unpack_from(data, at)
        if kind == b"IEND":
            return digest.digest()
        start = at + _PNG_CHUNK.size
        if kind in _PNG_IMAGE_CHUNKS:
            digest.update(data[start : start + length])
        at = start + length + 4  # Past the chunk's CRC.
