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
    """A file's two hashes, of 16 bytes each."""

    content: bytes = NO_HASH
    """The first bytes of the whole file's SHA-256."""
    picture: bytes = NO_HASH
    """A hash of the image data, which editing metadata does not change. ``NO_HASH`` for all but JPEG and PNG."""

    def known(self) -> tuple[bytes, ...]:
        """Return the hashes that are not ``NO_HASH``, the content hash first."""
        return tuple(digest for digest in self if digest != NO_HASH)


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
    tables, offset = [], 2
    while True:
        lead, marker, length = _JPEG_SEGMENT.unpack_from(data, offset)
        if lead != 0xFF or length < 2:
            return NO_HASH
        if marker == _START_OF_SCAN:
            break
        if marker < _FIRST_METADATA_MARKER:
            tables.append(data[offset : offset + 2 + length].tobytes())
        offset += 2 + length
    digest = xxh3_128(b"".join(sorted(tables)))
    digest.update(data[offset:])
    return digest.digest()


def _png_hash(data: memoryview) -> bytes:
    digest, offset = xxh3_128(), len(_PNG_START)
    while True:
        length, chunk_type = _PNG_CHUNK.unpack_from(data, offset)
        if chunk_type == b"IEND":
            return digest.digest()
        start = offset + _PNG_CHUNK.size
        if chunk_type in _PNG_IMAGE_CHUNKS:
            digest.update(data[start : start + length])
        offset = start + length + 4  # Past the chunk's CRC.
