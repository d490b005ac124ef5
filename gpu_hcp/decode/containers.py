"""Parsers for ISO boxes and Photoshop's image resources, which both the decoders and the keyword reader need."""

import io
from collections.abc import Iterator
from typing import IO, NamedTuple

from gpu_hcp.core.errors import InputError

MAX_BLOCK_BYTES = 64 << 20
"""The largest block of metadata that is read or decompressed."""
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_CANON_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")


class Section(NamedTuple):
    """The name of a box or a resource, and the offsets of its content. In a truncated file, ``end`` is past the end."""

    name: bytes
    start: int
    end: int


def peek(stream: IO[bytes], offset: int, size: int) -> bytes:
    """Return ``size`` bytes from ``offset`` on, or fewer if the stream ends first."""
    stream.seek(min(offset, stream.seek(0, io.SEEK_END)))
    return stream.read(size)


def read_exactly(stream: IO[bytes], offset: int, size: int) -> bytes:
    """Return ``size`` bytes of metadata from ``offset`` on. Raises InputError if they are too many, or are missing."""
    if size > MAX_BLOCK_BYTES:
        raise InputError(f"its metadata is damaged, or over the limit of {MAX_BLOCK_BYTES >> 20} MiB")
    if size < 0 or len(data := peek(stream, offset, size)) < size:
        raise InputError("its metadata is cut short")
    return data


def read_integer(stream: IO[bytes], offset: int, size: int = 4) -> int:
    """Return the unsigned big-endian integer of ``size`` bytes at ``offset``."""
    return int.from_bytes(read_exactly(stream, offset, size), "big")


def boxes(stream: IO[bytes]) -> Iterator[Section]:
    """Yield the boxes of a JPEG XL container or a Canon CR3 file. Raises InputError at a damaged box header."""
    offset = 0
    while len(head := peek(stream, offset, 8)) == 8:
        size, name, start = int.from_bytes(head[:4], "big"), head[4:], offset + 8
        if size == 1:
            size, start = read_integer(stream, start, 8), start + 8
        end = offset + size if size else stream.seek(0, io.SEEK_END)
        if end < start:
            raise InputError("its metadata is damaged")
        # Canon's EXIF is in boxes within the first two of these, so their children are yielded in their place.
        if name == b"moov":
            offset = start
        elif name == b"uuid" and peek(stream, start, 16) == _CANON_UUID:
            offset = start + 16
        else:
            yield Section(name, start, end)
            offset = end


def box_metadata(stream: IO[bytes], box: Section) -> tuple[str, bytes] | None:
    """Return ``"exif"`` or ``"xmp"`` with the box's decompressed content, or None for a box that holds neither."""
    name, start, end = box
    is_compressed = name == b"brob"
    if is_compressed:
        name, start = peek(stream, start, 4), start + 4
    elif name == b"uuid" and peek(stream, start, 16) == _XMP_UUID:
        name, start = b"xml ", start + 16
    if name not in (b"xml ", b"Exif"):
        return None
    data = read_exactly(stream, start, end - start)
    if is_compressed:
        data = _decompress_brotli(data)
    if name == b"xml ":
        return "xmp", data
    return "exif", data[4 + int.from_bytes(data[:4], "big") :]  # It starts with the offset of its TIFF header.


def photoshop_resources(data: bytes) -> Iterator[Section]:
    """Yield Photoshop's image resources. Raises InputError if the header of one is truncated.

    A section's ``name`` is the resource's signature, usually ``8BIM``, and its two-byte id. In the file, these are
    followed by a title and the content, each padded to an even length.
    """
    stream, offset, end = io.BytesIO(data), 0, len(data.rstrip(b"\0"))
    while offset < end:
        name = read_exactly(stream, offset, 6)
        title_bytes = (read_integer(stream, offset + 6, 1) + 2) // 2 * 2
        start = offset + 6 + title_bytes + 4
        size = read_integer(stream, start - 4)
        yield Section(name, start, start + size)
        offset = start + size + size % 2


def _decompress_brotli(data: bytes) -> bytes:
    import imagecodecs

    try:
        return bytes(imagecodecs.brotli_decode(data, out=MAX_BLOCK_BYTES))
    except RuntimeError as error:
        raise InputError("its compressed metadata is damaged") from error
