"""Finds the blocks that hold metadata in JPEG, TIFF and Photoshop's resources, which other formats also embed."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Literal

from gpu_hcp.core.errors import InputError

Kind = Literal["xmp", "iptc", "windows", "exif", "gps", "damage"]
"""``windows`` is EXIF's XPKeywords. ``exif`` is a TIFF structure, and ``gps`` one that starts with the GPS tags."""
Blocks = Iterator[tuple[Kind, bytes]]
Stream = IO[bytes]

MAX_BLOCK_BYTES = 64 << 20
XMP_MARK, _MORE_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXIF, _PHOTOSHOP = b"Exif\0\0", b"Photoshop 3.0\0"
TIFF_START = re.compile(rb"II[*+U]\0|MM\0[*+]|IIR[OS]|MMOR")
_RESOURCES: dict[bytes, Kind] = {b"8BIM\x04\x04": "iptc", b"8BIM\x04\x22": "exif", b"8BIM\x04\x24": "xmp"}
_TIFF_WIDTHS = {3: 2, 4: 4, 8: 2, 9: 4}


def guarded(find: Callable[[Stream], Blocks], stream: Stream) -> Blocks:
    try:
        yield from find(stream)
    except InputError as error:
        yield "damage", str(error).encode()
    except (ValueError, zlib.error):
        yield "damage", b"its metadata is damaged"


def within(find: Callable[[Stream], Blocks], data: bytes) -> Blocks:
    return guarded(find, io.BytesIO(data))


def peek(stream: Stream, at: int, size: int) -> bytes:
    stream.seek(min(at, stream.seek(0, io.SEEK_END)))
    return stream.read(size)


def take(stream: Stream, at: int, size: int) -> bytes:
    if size > MAX_BLOCK_BYTES:
        raise InputError(f"its metadata is damaged, or over the limit of {MAX_BLOCK_BYTES >> 20} MiB")
    if size < 0 or len(data := peek(stream, at, size)) < size:
        raise InputError("its metadata is cut short")
    return data


def number(stream: Stream, at: int, size: int = 4) -> int:
    return int.from_bytes(take(stream, at, size), "big")


def in_jpeg(stream: Stream) -> Blocks:
    at, resources, extended = 2, [], []
    while len(head := peek(stream, at, 256)) >= 4 and head[:2] not in (b"\xff\xda", b"\xff\xd9"):
        if head[0] != 0xFF or head[1] in (0, 1, 0xFF, *range(0xD0, 0xD9)):
            # Decoders pass over padding between segments.
            at += (head + b"\xff").index(b"\xff", 1)
            continue
        size = int.from_bytes(head[2:4], "big")
        data = take(stream, at + 4, size - 2) if head[1] in (0xE1, 0xED) else b""
        if data.startswith(_PHOTOSHOP):
            resources.append(data.removeprefix(_PHOTOSHOP))
        elif data.startswith(_MORE_XMP):
            extended.append(data.removeprefix(_MORE_XMP))
        else:
            yield from _app1(data)
        at += 2 + size
    # A piece starts with its packet's digest in 32 bytes, the packet's length and its own offset.
    for digest in dict.fromkeys(piece[:32] for piece in extended):
        yield "xmp", b"".join(piece[40:] for piece in sorted(set(extended)) if piece.startswith(digest))
    yield from in_resources(b"".join(resources))


def _app1(data: bytes) -> Blocks:
    if data.startswith(XMP_MARK):
        yield "xmp", data.removeprefix(XMP_MARK)
    elif data.startswith(_EXIF):
        yield from in_exif(data)


def in_exif(data: bytes) -> Blocks:
    data = data.removeprefix(_EXIF)
    yield "exif", data
    yield from within(in_tiff, data)


def in_tiff(stream: Stream) -> Blocks:
    """The first directory, of EXIF and of most RAW formats too. One that is cut short gives the tags that it has."""
    if not TIFF_START.match(head := peek(stream, 0, 16)) or len(head) < 16:
        return
    order, big = "<" if head.startswith(b"II") else ">", b"+" in head[:4]
    offset, count, entry = (
        struct.Struct(order + form) for form in (("Q", "Q", "HHQ8s") if big else ("I", "H", "HHI4s"))
    )
    (at,) = offset.unpack_from(head, offset.size)
    if not at or len(counted := peek(stream, at, count.size)) < count.size:
        return
    table = stream.read(min(count.unpack(counted)[0], 0xFFFF) * entry.size)
    # Panasonic keeps metadata in the preview, under a tag of its own.
    wanted = (700, 33723, 34377, 40094, *[46] * head.startswith(b"IIU"))
    entries = entry.iter_unpack(table[: len(table) - len(table) % entry.size])
    for tag, (kind, items, value) in {tag: rest for tag, *rest in entries if tag in wanted}.items():
        size = items * _TIFF_WIDTHS.get(kind, 1)
        data = value[:size] if size <= len(value) else take(stream, offset.unpack(value)[0], size)
        if tag == 46:
            yield from within(in_jpeg, data)
        elif tag in (33723, 34377):
            yield from in_iptc_or_resources(data)
        else:
            yield "xmp" if tag == 700 else "windows", data


def in_iptc_or_resources(data: bytes) -> Blocks:
    data = data.removeprefix(_PHOTOSHOP)
    if data.startswith(b"\x1c"):
        yield "iptc", data
    else:
        yield from in_resources(data)


def in_resources(data: bytes) -> Blocks:
    """Photoshop's image resources. Their EXIF is not searched for further blocks, as it could nest without end."""
    stream, at, end = io.BytesIO(data), 0, len(data.rstrip(b"\0"))
    while at < end:
        name = take(stream, at, 6)
        at += 6 + (number(stream, at + 6, 1) + 2) // 2 * 2
        size = number(stream, at)
        if name in _RESOURCES:
            yield _RESOURCES[name], take(stream, at + 4, size)
        at += 4 + size + size % 2
