"""Parses the keywords and other texts in a block of IPTC-IIM."""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from gpu_hcp.core.errors import InputError

KEYWORD = b"\x1c\x02\x19"
_APPLICATION_RECORD = b"\x1c\x02"
_CHARACTER_SET = b"\x1c\x01\x5a"
_MAX_KEYWORD_BYTES = 64
"""IPTC's limit on the length of a keyword."""
# ISO 2022's escape sequences: for UTF-8, for a set of 96 characters by its last letter, or for any other but ASCII.
_ESCAPE = re.compile(rb"\x1b(?:(?P<utf8>%G|%/[GHI])|[,-/](?P<part>[@-~])|[$%])")
_ISO_8859 = dict(zip(b"BCDLGFHMVTY_bf", (2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 14, 15, 16), strict=True))
_DEFAULT_ENCODING = "cp1252"
"""Windows' extension of Latin-1, which exiftool also assumes when no character set is declared."""


def iptc_keywords(block: bytes, mirrored: Iterable[str]) -> list[str]:
    """Return the block's keywords, except for copies of ``mirrored``, the keywords in the photo's XMP.

    Programs truncate such copies and convert them to a code page, so they would otherwise look like new keywords.
    Raises InputError if the block is damaged or cannot be decoded.
    """
    datasets = list(_datasets(block))
    charset = dict(datasets).get(_CHARACTER_SET, b"")
    words = [value for name, value in datasets if name == KEYWORD]
    # The Metadata Working Group's rule for IPTC that states no character set: UTF-8, if it is valid as that.
    is_utf8 = not charset and all(
        len(word) == _MAX_KEYWORD_BYTES or word.decode(errors="replace").encode() == word for word in words
    )
    encoding = (
        "utf-8"
        if is_utf8 and any(len(word) < _MAX_KEYWORD_BYTES and not word.isascii() for word in words)
        else _encoding(charset)
    )
    encodings = {encoding, "utf-8", "mac-roman"}
    copies = {text.encode(codec, "replace")[:_MAX_KEYWORD_BYTES] for text in mirrored for codec in encodings}
    originals = (value for value in words if value.rstrip(b"\0") not in copies)
    try:
        # The length limit may have cut the last character in two.
        return [
            codecs.getincrementaldecoder(encoding)().decode(value, len(value) != _MAX_KEYWORD_BYTES)
            for value in originals
        ]
    except UnicodeDecodeError as error:
        raise InputError(f"an IPTC keyword is not {encoding} text") from error


def iptc_texts(block: bytes, numbers: Collection[int]) -> dict[int, list[str]]:
    """Return the texts of the application record's datasets with these ``numbers``. Parsing stops at any damage.

    Raises InputError for a text in an unsupported character set.
    """
    texts: dict[int, list[str]] = {}
    datasets = []
    with suppress(InputError):
        for dataset in _datasets(block):
            datasets.append(dataset)
    charset = dict(datasets).get(_CHARACTER_SET, b"")
    for name, value in datasets:
        if name.startswith(_APPLICATION_RECORD) and name[2] in numbers:
            text = value.decode(_encoding(charset), "replace") if charset else text_of_unknown_encoding(value)
            texts.setdefault(name[2], []).append(text)
    return texts


def text_of_unknown_encoding(data: bytes) -> str:
    """Decode as UTF-8 if it is valid as that, and else as Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode(_DEFAULT_ENCODING, "replace")


def _datasets(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each dataset's three-byte tag and its value. Raises InputError where the block is damaged."""
    offset, end = 0, len(block.rstrip(b"\0"))
    while offset < end:
        name, size = block[offset : offset + 3], int.from_bytes(block[offset + 3 : offset + 5], "big")
        offset += 5
        if size & 0x8000:  # An extended dataset: the low bits give the length of the field that holds its size.
            size_bytes = size - 0x8000
            size = int.from_bytes(block[offset : offset + size_bytes], "big")
            offset += size_bytes
        if name[0] != KEYWORD[0] or offset + size > len(block):
            raise InputError("its IPTC is damaged")
        yield name, block[offset : offset + size]
        offset += size


def _encoding(charset: bytes) -> str:
    """Return the Python codec for the value of the character set dataset. Raises InputError if there is none."""
    if not (escape := _ESCAPE.search(charset)) or escape["part"] == b"A":
        return _DEFAULT_ENCODING
    if escape["utf8"]:
        return "utf-8"
    if escape["part"] and escape["part"][0] in _ISO_8859:
        return f"iso8859-{_ISO_8859[escape['part'][0]]}"
    raise InputError(f"its IPTC has a character set that is not read, {charset[:16]!r}")
