"""Converts EXIF and IPTC fields to XMP properties, since a sidecar that lacks them can hide them in a photo manager."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from gpu_hcp.decode.metadata import exif_position, exif_timestamp
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.decode.timestamps import parse_timestamp
from gpu_hcp.metadata.iptc import iptc_texts, text_of_unknown_encoding
from gpu_hcp.metadata.packet import Properties, name_of, new_property

_IPTC_PROPERTIES = {
    4: "Iptc4xmpCore:IntellectualGenre",
    5: "dc:title",
    10: "photoshop:Urgency",
    12: "Iptc4xmpCore:SubjectCode",
    15: "photoshop:Category",
    20: "photoshop:SupplementalCategories",
    40: "photoshop:Instructions",
    80: "dc:creator",
    85: "photoshop:AuthorsPosition",
    90: "photoshop:City",
    92: "Iptc4xmpCore:Location",
    95: "photoshop:State",
    100: "Iptc4xmpCore:CountryCode",
    101: "photoshop:Country",
    103: "photoshop:TransmissionReference",
    105: "photoshop:Headline",
    110: "photoshop:Credit",
    115: "photoshop:Source",
    116: "dc:rights",
    120: "dc:description",
    122: "photoshop:CaptionWriter",
}
"""The XMP property for each dataset number in IPTC's application record."""
_IPTC_DATES = {"photoshop:DateCreated": (55, 60), "xmp:CreateDate": (62, 63)}
_EXIF_TEXTS = {
    "dc:title": (Base.XPTitle,),
    "dc:description": (Base.ImageDescription, Base.XPSubject, Base.XPComment),
    "dc:creator": (Base.Artist, Base.XPAuthor),
    "dc:rights": (Base.Copyright,),
    "exif:UserComment": (Base.UserComment, Base.XPComment),
}
"""The EXIF tags for each XMP property. The first one that is not blank is used."""
_EXIF_DATES = {
    "exif:DateTimeOriginal": (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal),
    "xmp:CreateDate": (Base.DateTimeDigitized, Base.SubsecTimeDigitized, Base.OffsetTimeDigitized),
}
_WINDOWS_TAGS = (Base.XPTitle, Base.XPSubject, Base.XPComment, Base.XPAuthor)
_CONTAINERS = {
    "dc:title": "Alt",
    "dc:description": "Alt",
    "dc:rights": "Alt",
    "exif:UserComment": "Alt",
    "dc:creator": "Seq",
    "photoshop:SupplementalCategories": "Bag",
    "Iptc4xmpCore:SubjectCode": "Bag",
}
_CLOCK_LENGTH = len("2024-06-30T18:05:09")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_Tags = dict[int, Any]
_Values = Iterator[tuple[str, list[str]]]


def properties_of_iptc(block: bytes) -> Properties:
    """Convert a block of IPTC-IIM. Raises InputError if its character set is unsupported."""
    texts = iptc_texts(block, [*_IPTC_PROPERTIES, *(number for pair in _IPTC_DATES.values() for number in pair)])
    found = {name: texts.get(number, []) for number, name in _IPTC_PROPERTIES.items()}
    for name, numbers in _IPTC_DATES.items():
        found[name] = [parse_timestamp(" ".join(texts.get(number, [""])[0] for number in numbers)) or ""]
    return properties_of_texts(found)


def properties_of_exif(stream: IO[bytes], only_gps: bool = False) -> Properties:
    """Convert the EXIF in a TIFF structure. With ``only_gps``, the structure's first directory holds the GPS tags.

    Damaged and impossible values are left out.
    """
    stream.seek(0)
    header = stream.read(16)
    if header[:4] == b"II+\0":
        first = _directory(stream, header, None)
    else:
        # Some RAW formats have their own magic number.
        header = (b"II*\0" if header.startswith(b"II") else b"MM\0*") + header[4:8]
        first = _directory(stream, header, None)
    if only_gps:
        return properties_of_texts(dict(_gps_values(first)))
    exif, gps = (_directory(stream, header, first[tag]) if tag in first else {} for tag in (IFD.Exif, IFD.GPSInfo))
    found = dict(_descriptive_values(first | exif, "utf-16-le" if header.startswith(b"II") else "utf-16-be"))
    return properties_of_texts(found | dict(_gps_values(gps)))


def properties_of_texts(found: dict[str, list[str]]) -> Properties:
    """Build XMP elements from each property's texts. Blank texts are left out."""
    properties = {}
    for name, texts in found.items():
        if cleaned := list(filter(None, (_NOT_IN_XML.sub(" ", text).strip() for text in texts))):
            properties[name_of(name)] = new_property(name, cleaned, _CONTAINERS.get(name))
    return properties


def _directory(stream: IO[bytes], header: bytes, offset: int | None) -> _Tags:
    """Read the directory at ``offset``, or the first one."""
    tags = {}
    with quietly, suppress(Exception):  # Damaged metadata raises errors of many types.
        directory = ImageFileDirectory_v2(header)
        stream.seek(directory.next if offset is None else offset)
        directory.load(stream)
        for tag in directory:
            with suppress(Exception):
                tags[tag] = directory[tag]
    return tags


def _descriptive_values(tags: _Tags, utf16: str) -> _Values:
    """Yield the XMP name and texts of each descriptive EXIF field: the texts, dates, orientation and rating."""
    for name, sources in _EXIF_TEXTS.items():
        text = next(filter(None, (_text(tags, tag, utf16) for tag in sources)), "")
        yield name, text.split(";") if name == "dc:creator" else [text]
    for name, sources in _EXIF_DATES.items():
        yield name, [_exif_date(*(_text(tags, tag, utf16) for tag in sources))]
    if tags.get(Base.Orientation) in range(1, 9):
        yield "tiff:Orientation", [str(int(tags[Base.Orientation]))]
    if tags.get(Base.Rating) in range(6):
        yield "xmp:Rating", [str(int(tags[Base.Rating]))]


def _text(tags: _Tags, tag: int, utf16: str = "utf-16") -> str:
    """Decode a text tag. ``utf16`` is the codec for a Unicode user comment that has no byte order mark."""
    value = tags.get(tag)
    # Pillow gives an ASCII tag decoded as Latin-1, whatever it holds.
    data = value.encode("latin-1", "replace") if isinstance(value, str) else value
    if not isinstance(data, bytes):
        return ""
    if tag in _WINDOWS_TAGS:
        text = data.decode("utf-16-le", "ignore")
    elif tag == Base.UserComment and data.startswith(b"UNICODE\0"):
        text = data[8:].decode("utf-16" if data[8:10] in (b"\xff\xfe", b"\xfe\xff") else utf16, "ignore")
    elif tag == Base.UserComment and data.startswith((b"ASCII\0\0\0", bytes(8))):
        text = text_of_unknown_encoding(data[8:])
    else:
        text = text_of_unknown_encoding(data)
    return text.strip("\0 ")


def _exif_date(moment: str, fraction: str, offset: str) -> str:
    """Convert an EXIF date, its fraction of a second and its time zone to ISO 8601. An invalid date gives ""."""
    text = exif_timestamp(moment, offset) or ""
    clock, zone = text[:_CLOCK_LENGTH], text[_CLOCK_LENGTH:]
    return f"{clock}.{fraction}{zone}" if "T" in clock and re.fullmatch("[0-9]+", fraction) else text


def _gps_values(gps: _Tags) -> _Values:
    """Yield the XMP name and text of the latitude, longitude and altitude, if the position is valid."""
    if not (position := exif_position(gps, decimals=15)):
        return
    north, east = position
    yield "exif:GPSLatitude", [_coordinate(abs(north), "S" if north < 0 else "N")]
    yield "exif:GPSLongitude", [_coordinate(abs(east), "W" if east < 0 else "E")]
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        yield "exif:GPSAltitude", [f"{round(abs(float(gps[GPS.GPSAltitude])) * 1000)}/1000"]
        yield "exif:GPSAltitudeRef", ["1" if gps.get(GPS.GPSAltitudeRef) in (1, b"\1") else "0"]


def _coordinate(degrees: float, side: str) -> str:
    """Format a coordinate as XMP does: whole degrees, decimal minutes, and N, S, E or W."""
    whole, minutes = divmod(round(degrees * 60, 8), 60)
    return f"{whole:.0f},{minutes:.8f}{side}"
