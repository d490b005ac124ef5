"""Finds the metadata blocks in JPEG, TIFF and Photoshop resources, which other formats also embed."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Literal

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.containers import peek, photoshop_resources, read_exactly

Kind = Literal["xmp", "iptc", "windows", "exif", "gps", "damage"]
"""The type of a block.

``windows`` is EXIF's XPKeywords. ``exif`` is a TIFF structure, and ``gps`` is one that starts with the GPS tags.
``damage`` holds the reason why a block could not be extracted.
"""
Blocks = Iterator[tuple[Kind, bytes]]
Stream = IO[bytes]

XMP_MARK, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_EXIF, _PHOTOSHOP = b"Exif\0\0", b"Photoshop 3.0\0"
TIFF_START = re.compile(rb"II[*+U]\0|MM\0[*+]|IIR[OS]|MMOR")
_RESOURCES: dict[bytes, Kind] = {b"8BIM\x04\x04": "iptc", b"8BIM\x04\x22": "exif", b"8BIM\x04\x24": "xmp"}
_TIFF_WIDTHS = {3: 2, 4: 4, 8: 2, 9: 4}
_PANASONIC_PREVIEW, _XMP_TAG, _IPTC_TAG, _PHOTOSHOP_TAG, _XP_KEYWORDS = 46, 700, 33723, 34377, 40094


def guarded(find: Callable[[Stream], Blocks], stream: Stream) -> Blocks:
    """Yield the blocks that ``find`` finds. If it meets damage, end with a ``damage`` block."""
    try:
        yield from find(stream)
    except InputError as error:
        yield "damage", str(error).encode()
    except (ValueError, zlib.error):
        yield "damage", b"its metadata is damaged"


def within(find: Callable[[Stream], Blocks], data: bytes) -> Blocks:
    """Search a block's own bytes, so that damage in it does not end the search of the enclosing file."""
    return guarded(find, io.BytesIO(data))


def in_jpeg(stream: Stream) -> Blocks:
    """Yield the blocks in the segments before the first scan. Those that span several segments are joined."""
    position, resources, extended = 2, [], []
    while len(head := peek(stream, position, 256)) >= 4 and head[:2] not in (b"\xff\xda", b"\xff\xd9"):
        if head[0] != 0xFF or head[1] in (0, 1, 0xFF, *range(0xD0, 0xD9)):
            # Decoders skip padding between segments.
            position += (head + b"\xff").index(b"\xff", 1)
            continue
        size = int.from_bytes(head[2:4], "big")
        data = read_exactly(stream, position + 4, size - 2) if head[1] in (0xE1, 0xED) else b""
        if data.startswith(_PHOTOSHOP):
            resources.append(data.removeprefix(_PHOTOSHOP))
        elif data.startswith(_EXTENDED_XMP):
            extended.append(data.removeprefix(_EXTENDED_XMP))
        else:
            yield from _app1(data)
        position += 2 + size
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
    """Yield an EXIF block itself, and the blocks inside its tags."""
    data = data.removeprefix(_EXIF)
    yield "exif", data
    yield from within(in_tiff, data)


def in_tiff(stream: Stream) -> Blocks:
    """Yield the blocks in the first directory of a TIFF, EXIF or RAW file. A truncated one gives the tags it has."""
    if not TIFF_START.match(head := peek(stream, 0, 16)) or len(head) < 16:
        return
    order, big = "<" if head.startswith(b"II") else ">", b"+" in head[:4]
    offset, count, entry = (
        struct.Struct(order + form) for form in (("Q", "Q", "HHQ8s") if big else ("I", "H", "HHI4s"))
    )
    (position,) = offset.unpack_from(head, offset.size)
    if not position or len(counted := peek(stream, position, count.size)) < count.size:
        return
    table = stream.read(min(count.unpack(counted)[0], 0xFFFF) * entry.size)
    wanted = [_XMP_TAG, _IPTC_TAG, _PHOTOSHOP_TAG, _XP_KEYWORDS]
    if head.startswith(b"IIU"):  # Panasonic keeps metadata in the preview, under a tag of its own.
        wanted.append(_PANASONIC_PREVIEW)
    entries = entry.iter_unpack(table[: len(table) - len(table) % entry.size])
    for tag, (kind, items, value) in {tag: rest for tag, *rest in entries if tag in wanted}.items():
        size = items * _TIFF_WIDTHS.get(kind, 1)
        data = value[:size] if size <= len(value) else read_exactly(stream, offset.unpack(value)[0], size)
        if tag == _PANASONIC_PREVIEW:
            yield from within(in_jpeg, data)
        elif tag in (_IPTC_TAG, _PHOTOSHOP_TAG):
            yield from in_iptc_or_resources(data)
        else:
            yield "xmp" if tag == _XMP_TAG else "windows", data


def in_iptc_or_resources(data: bytes) -> Blocks:
    """Yield the blocks in data that is either bare IPTC or Photoshop resources, as writers mix the two up."""
    data = data.removeprefix(_PHOTOSHOP)
    if data.startswith(b"\x1c"):
        yield "iptc", data
    else:
        yield from in_resources(data)


def in_resources(data: bytes) -> Blocks:
    """Yield the blocks in Photoshop's image resources. Their EXIF is not searched, as it could nest without end."""
    stream = io.BytesIO(data)
    for name, start, end in photoshop_resources(data):
        if name in _RESOURCES:
            yield _RESOURCES[name], read_exactly(stream, start, end - start)
