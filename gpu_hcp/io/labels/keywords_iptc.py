"""The keywords and other texts in a block of IPTC-IIM."""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from gpu_hcp.core.errors import InputError

KEYWORD = b"\x1c\x02\x19"
_APPLICATION_RECORD = b"\x1c\x02"
_CHARACTER_SET = b"\x1c\x01\x5a"
_MOST_BYTES = 64
# ISO 2022's escape sequences: for UTF-8, for a set of 96 characters by its last letter, or for any other but ASCII.
_ESCAPE = re.compile(rb"\x1b(?:(?P<utf8>%G|%/[GHI])|[,-/](?P<part>[@-~])|[$%])")
_ISO_8859 = dict(zip(b"BCDLGFHMVTY_bf", (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15, 16), strict=True))
_UNSTATED = "cp1252"
"""Latin-1 as Windows extends it, which exiftool assumes too."""


def iptc_keywords(block: bytes, mirrored: Iterable[str]) -> list[str]:
    """Without the copies of ``mirrored``, the keywords in XMP, which programs cut short and fit to a code page."""
    datasets = list(_datasets(block))
    stated, words = dict(datasets).get(_CHARACTER_SET, b""), [value for name, value in datasets if name == KEYWORD]
    # The Metadata Working Group's rule for IPTC that states no character set: UTF-8, if it is valid as that.
    is_utf8 = not stated and all(
        len(each) == _MOST_BYTES or each.decode(errors="replace").encode() == each for each in words
    )
    encoding = (
        "utf-8"
        if is_utf8 and any(len(each) < _MOST_BYTES and not each.isascii() for each in words)
        else _encoding(stated)
    )
    codes = {encoding, "utf-8", "mac-roman"}
    copies = {text.encode(code, "replace")[:_MOST_BYTES] for text in mirrored for code in codes}
    own = (value for value in words if value.rstrip(b"\0") not in copies)
    try:
        # The limit may have cut the last letter in two.
        return [codecs.getincrementaldecoder(encoding)().decode(value, len(value) != _MOST_BYTES) for value in own]
    except UnicodeDecodeError as error:
        raise InputError(f"an IPTC keyword is not {encoding} text") from error


def iptc_texts(block: bytes, numbers: Collection[int]) -> dict[int, list[str]]:
    """Return the texts of the application record's datasets with these ``numbers``, up to any damage.

    Raises InputError for a text in a character set that is not read.
    """
    texts: dict[int, list[str]] = {}
    datasets = []
    with suppress(InputError):
        for dataset in _datasets(block):
            datasets.append(dataset)
    stated = dict(datasets).get(_CHARACTER_SET, b"")
    for name, value in datasets:
        if name.startswith(_APPLICATION_RECORD) and name[2] in numbers:
            text = value.decode(_encoding(stated), "replace") if stated else text_of_unknown_encoding(value)
            texts.setdefault(name[2], []).append(text)
    return texts


def text_of_unknown_encoding(data: bytes) -> str:
    """Decode as UTF-8 if it is valid as that, and else as Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(_UNSTATED, "replace")


def _datasets(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, end = 0, len(block.rstrip(b"\0"))
    while at < end:
        name, size, at = block[at : at + 3], int.from_bytes(block[at + 3 : at + 5], "big"), at + 5
        if size & 0x8000:
            size, at = int.from_bytes(block[at : at + size - 0x8000], "big"), at + size - 0x8000
        if name[0] != KEYWORD[0] or at + size > len(block):
            raise InputError("its IPTC is damaged")
        yield name, block[at : at + size]
        at += size


def _encoding(stated: bytes) -> str:
    if not (escape := _ESCAPE.search(stated)) or escape["part"] == b"A":
        return _UNSTATED
    if escape["utf8"]:
        return "utf-8"
    if escape["part"] and escape["part"][0] in _ISO_8859:
        return f"iso8859-{_ISO_8859[escape['part'][0]]}"
    raise InputError(f"its IPTC has a character set that is not read, {stated[:16]!r}")
