"""Reads the keywords embedded in a photo, from its XMP, its IPTC and Windows' EXIF tag together."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.text import tidied
from gpu_hcp.decode.xmp_text import as_utf8
from gpu_hcp.metadata.blocks import Kind, Stream
from gpu_hcp.metadata.formats import blocks, video_blocks
from gpu_hcp.metadata.iptc import KEYWORD, iptc_keywords
from gpu_hcp.metadata.keyword_marks import names_keyword_field
from gpu_hcp.metadata.keywords import FIELDS, MAX_ITEMS, Keywords, values
from gpu_hcp.metadata.namesakes import is_video_file

_TRAILER = re.compile(rb"<\?xpacket\s+end=")
_KEYWORD_MARKERS = {
    "xmp": re.compile(rb":(subject|hierarchicalSubject|TagsList)\b"),
    "iptc": re.compile(re.escape(KEYWORD)),
}


class Embedded(NamedTuple):
    """The keywords and the metadata blocks of one photo."""

    keywords: Keywords
    faults: list[InputError]
    """The errors of damaged blocks. The other blocks still give their keywords."""
    unread: list[InputError]
    """Those of the errors whose blocks evidently hold keywords, which are therefore lost."""
    blocks: list[tuple[Kind, bytes]]
    """All of the photo's metadata, XMP first."""


def embedded(photo: Path) -> Embedded:
    """Read a photo's or a video's embedded keywords. Damage is reported in the result, and only OSError is raised."""
    with photo.open("rb") as stream:
        return _parsed(video_blocks(stream) if is_video_file(photo) else blocks(stream), photo)


def embedded_keywords(stream: Stream, is_video: bool = False) -> Keywords:
    """Read the keywords of a file's intact blocks, without searching a whole video. Only OSError is raised."""
    stream.seek(0)
    found = [
        (kind, as_utf8(data) if kind == "xmp" else data)
        for kind, data in (video_blocks(stream, may_search=False) if is_video else blocks(stream))
        if kind in ("iptc", "windows") or (kind == "xmp" and names_keyword_field(data))
    ]
    return _parsed(found, Path(), MAX_ITEMS).keywords if found else Keywords()


def _parsed(found: Iterable[tuple[Kind, bytes]], photo: Path, limit: float = math.inf) -> Embedded:
    """Parse a photo's blocks. ``photo`` names it in errors. More keywords than the ``limit`` count as none."""
    from gpu_hcp.core.xml_parser import parse_xml

    # XMP comes first, as the others are often worse copies of it.
    metadata = sorted(dict.fromkeys(found), key=lambda block: block[0] != "xmp")
    fields: list[list[str]] = [[] for _ in FIELDS]
    flat, faults, unread = fields[0], [], []
    for kind, data in metadata:
        if kind in ("exif", "gps"):
            continue
        try:
            if kind != "xmp":
                flat += map(tidied, _flat_keywords(photo, kind, data, flat))
            elif content := without_padding(data):
                packet = parse_xml(content, photo)
                for texts, field in zip(fields, FIELDS, strict=True):
                    texts += values(packet, field.tag)
        except InputError as error:
            faults.append(error)
            if kind == "windows" or (kind in _KEYWORD_MARKERS and _KEYWORD_MARKERS[kind].search(data)):
                unread.append(error)
    keywords = Keywords.of_fields(*fields) if sum(map(len, fields)) <= limit else Keywords()
    return Embedded(keywords, faults, unread, metadata)


def without_padding(packet: bytes) -> bytes:
    """Return an embedded XMP packet without its trailer and the padding around that."""
    return _TRAILER.split(packet)[0].rstrip(b"\0 \n")


def _flat_keywords(photo: Path, kind: str, data: bytes, mirrored: list[str]) -> list[str]:
    """Return the keywords of an IPTC or Windows block. Raises InputError for a damaged or a ``damage`` block.

    ``mirrored`` holds the keywords found so far, whose truncated copies in IPTC are left out.
    """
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
