"""The keywords inside a photo, from its XMP, IPTC and Windows' EXIF tag together."""

import re
from pathlib import Path
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.labels.documents import load_xml
from gpu_hcp.io.labels.keywords import FIELDS, Keywords, values
from gpu_hcp.io.labels.keywords_blocks import Kind
from gpu_hcp.io.labels.keywords_formats import blocks
from gpu_hcp.io.labels.keywords_iptc import KEYWORD, iptc_keywords
from gpu_hcp.io.labels.words import tidied

_TRAILER = re.compile(rb"<\?xpacket\s+end=")
_SIGNS = {"xmp": re.compile(rb":(subject|hierarchicalSubject|TagsList)\b"), "iptc": re.compile(re.escape(KEYWORD))}


class Embedded(NamedTuple):
    keywords: Keywords
    faults: list[InputError]
    """Of damaged blocks. The others still give their keywords."""
    unread: list[InputError]
    """The faults of blocks that visibly hold keywords."""
    blocks: list[tuple[Kind, bytes]]
    """All of the photo's metadata, XMP first."""


def embedded(photo: Path) -> Embedded:
    """Raises only OSError."""
    with photo.open("rb") as stream:
        # XMP comes first, as the others are often worse copies of it.
        found = sorted(dict.fromkeys(blocks(stream)), key=lambda block: block[0] != "xmp")
    fields: list[list[str]] = [[] for _ in FIELDS]
    flat, faults, unread = fields[0], [], []
    for kind, data in found:
        if kind in ("exif", "gps"):
            continue
        try:
            if kind != "xmp":
                flat += map(tidied, _plain(photo, kind, data, flat))
            elif content := without_padding(data):
                packet = load_xml(photo, content)
                for texts, field in zip(fields, FIELDS, strict=True):
                    texts += values(packet, field.tag)
        except InputError as error:
            faults.append(error)
            if kind == "windows" or (kind in _SIGNS and _SIGNS[kind].search(data)):
                unread.append(error)
    return Embedded(Keywords.of_fields(*fields), faults, unread, found)


def without_padding(packet: bytes) -> bytes:
    """Return an embedded XMP packet without its trailer and the padding around that."""
    return _TRAILER.split(packet)[0].rstrip(b"\0 \n")


def _plain(photo: Path, kind: str, data: bytes, mirrored: list[str]) -> list[str]:
    try:
        if kind == "iptc":
            return iptc_keywords(data, mirrored)
        if kind == "windows":
            # Little-endian in every file. Some writers end it with one zero byte, not two.
            return data[: len(data) // 2 * 2].decode("utf-16-le").partition("\0")[0].split(";")
        reason = data.decode()
    except InputError as error:
        reason = str(error)
    except UnicodeDecodeError:
        reason = "its XPKeywords are not UTF-16 text"
    raise InputError(f"{photo}: {reason}. Save its keywords again with a photo manager")
