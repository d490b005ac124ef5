"""Lists a photo's embedded metadata in a normalised form, so that two files' metadata can be compared as sets.

Every field counts unless it is known to describe only the encoding. A value that EXIF, IPTC and XMP can all hold
gives the same entry from each.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from lxml import etree
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import TiffImageFile
from xxhash import xxh3_128_hexdigest

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.text import folded
from gpu_hcp.decode.frames import Frames
from gpu_hcp.decode.metadata import capture_of
from gpu_hcp.metadata.formats import blocks
from gpu_hcp.metadata.keywords import FIELDS, RDF, Keywords

CAMERA, DATE, POSITION, KEYWORD = "the camera's metadata", "a date", "a position", "a keyword"
RATING, CAPTION, TITLE, CREATOR, RIGHTS = "a rating", "a caption", "a title", "a creator", "a rights notice"
OTHER = "other metadata"


class Entry(NamedTuple):
    """One thing that a file holds besides its picture."""

    kind: str
    """The description shown to users, such as "a caption"."""
    value: str
    field: str = ""
    """The field's name, where ``kind`` does not imply it."""


class Exposure(NamedTuple):
    """The EXIF fields that identify one exposure. Fields that the camera did not record are empty."""

    taken: str = ""
    subsecond: str = ""
    seconds: str = ""
    number: str = ""

    def differs_from(self, other: "Exposure") -> bool:
        return any(mine and theirs and mine != theirs for mine, theirs in zip(self, other, strict=True))


_EXIF_KINDS: dict[int, str] = {
    **dict.fromkeys((Base.ImageDescription, Base.UserComment, Base.XPComment, Base.XPSubject), CAPTION),
    **{Base.XPTitle: TITLE, Base.Artist: CREATOR, Base.XPAuthor: CREATOR, Base.Copyright: RIGHTS, Base.Rating: RATING},
}
_WINDOWS_TEXTS = (Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject)
_EXIF_OF_THE_ENCODING = {
    *range(0x00FE, 0x010B),  # The size and layout of the pixels.
    *range(0x0111, 0x011D),  # Strips, orientation and resolution.
    *range(0x013D, 0x0146),  # Chromaticities, palette and tiles.
    *range(0x0200, 0x0215),  # The thumbnail and YCbCr.
    *(Base.ResolutionUnit, Base.PageNumber, Base.Software, Base.ProcessingSoftware, Base.DateTime, Base.OffsetTime),
    *(Base.SubsecTime, Base.ExtraSamples, Base.SampleFormat, Base.JPEGTables, Base.RatingPercent),
    *(Base.ExifVersion, Base.FlashPixVersion, Base.ColorSpace, Base.ComponentsConfiguration),
    *(Base.CompressedBitsPerPixel, Base.ExifImageWidth, Base.ExifImageHeight, 0xEA1C, 0xEA1D),  # Windows' padding.
    # Blocks that are parsed separately.
    *(IFD.Exif, IFD.GPSInfo, IFD.Interop, Base.XMLPacket, Base.IPTCNAA, Base.InterColorProfile),
}
_IPTC_KINDS = {5: TITLE, 25: KEYWORD, 80: CREATOR, 116: RIGHTS, 120: CAPTION}
_IPTC_OF_THE_ENCODING = (0, 65, 70)
_XMP_KINDS = {
    **{"Rating": RATING, "Label": "a colour label", "description": CAPTION, "UserComment": CAPTION, "title": TITLE},
    **{"creator": CREATOR, "rights": RIGHTS, "Regions": "marked faces", "RegionInfo": "marked faces"},
    **dict.fromkeys(("DateTimeOriginal", "DateCreated", "CreateDate", "DateTimeDigitized"), DATE),
}
_XMP_OF_THE_ENCODING = re.compile(
    r"\{urn:gpu-hcp:xmp:1/?\}|\{http://www\.w3\.org/|\{http://ns\.adobe\.com/(xap/1\.0/mm|xmp/note)/\}"
    r"|.*\}(CreatorTool|ModifyDate|MetadataDate|format|Software|Orientation|[XY]Resolution|ResolutionUnit|ColorSpace"
    r"|Pixel[XY]Dimension|Image(Width|Length)|ColorMode|ICCProfile|NativeDigest|LegacyIPTCDigest|ExifVersion"
    r"|GPSVersionID|SidecarForExtension)$"
)
_XMP_ORIENTATION = "{http://ns.adobe.com/tiff/1.0/}Orientation"
_OWN_RECORD = re.compile(r"\{urn:gpu-hcp:xmp:1/?\}Record$")
"""The bookkeeping of gpu-hcp's sidecars. Exiv2 adds the slash when it rewrites one."""
_XMP_DEGREES = re.compile(r"(\d+),(\d+(?:\.\d+)?)(?:,(\d+(?:\.\d+)?))?([NSEW])")
_PNG_OF_THE_ENCODING = re.compile(r"Software|date:\w+|XML:com\.adobe\.xmp|Raw profile type (exif|xmp|icc|APP1)", re.I)
_ENCODER_COMMENT = re.compile(r"CREATOR: gd-jpeg|Lavc\d|Created with (The )?GIMP|Optimized by|Compressed by", re.I)


def exposure_of(image: Image.Image) -> Exposure:
    exif = image.getexif().get_ifd(IFD.Exif)
    subsecond, seconds, number = (
        _text(exif.get(tag, "")) for tag in (Base.SubsecTimeOriginal, Base.ExposureTime, Base.ImageNumber)
    )
    return Exposure((capture_of(image).taken or "")[:19], subsecond.rstrip("0") or subsecond[:1], seconds, number)


def embedded_entries(frames: Frames) -> set[Entry]:
    """Return the entries of a photo's EXIF, IPTC, XMP and comments. Damaged metadata can raise any error."""
    image = frames.header
    entries = {*_exif_entries(image), *_comments(image)}
    capture = capture_of(image)
    if capture.taken:
        entries.update(_date_entries(capture.taken))
    if capture.position:
        entries.update(map(_position_entry, ("GPSLatitude", "GPSLongitude"), capture.position))
    for (record, number), values in (IptcImagePlugin.getiptcinfo(frames.header) or {}).items():
        if record == 2 and number not in _IPTC_OF_THE_ENCODING:
            for value in values if isinstance(values, list) else [values]:
                entries.update(_entry(_IPTC_KINDS.get(number, OTHER), _text(value or ""), f"IPTC {number}"))
    for kind, block in blocks(io.BytesIO(frames.data)):
        if kind == "xmp":
            entries.update(xmp_entries(block))
        elif kind == "damage":
            raise InputError("its metadata is damaged")
    if isinstance(image, TiffImageFile):
        entries.update(_further_pages(image))
    return entries


def _further_pages(image: TiffImageFile) -> Iterator[Entry]:
    """Yield the entries of a TIFF's pages after the first, each of which has fields of its own."""
    for page in range(1, image.n_frames):
        image.seek(page)
        yield from _exif_entries(image)
        if packet := image.info.get("xmp"):
            yield from xmp_entries(packet)
        if block := image.tag_v2.get(Base.IPTCNAA):
            yield Entry(OTHER, _text(block), "IPTC")
    image.seek(0)


def xmp_entries(packet: bytes, orientation: int | None = None) -> set[Entry]:
    """Return the entries of an XMP packet, except those that gpu-hcp wrote. Raise InputError if it is invalid.

    For a sidecar, give the photo's own EXIF ``orientation``: any other one there is the user's work.
    """
    content = re.split(rb"<\?xpacket\s+end=", packet)[0].strip(b"\0 \t\r\n")
    if not content:
        return set()
    try:
        root = etree.fromstring(content, etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True))
    except etree.XMLSyntaxError as error:
        raise InputError("its XMP is damaged") from error
    if (rdf := next(root.iter(f"{RDF}RDF"), None)) is None:
        raise InputError("its XMP is damaged")
    entries = {Entry(KEYWORD, folded("|".join(keyword))) for keyword in Keywords.of_packet(root).whole()}
    for description in rdf:
        properties = [(name, [value]) for name, value in description.attrib.items()]
        properties += [(child.tag, _leaves(child)) for child in description.iterfind("*")]
        for tag, values in properties:
            if _OWN_RECORD.match(tag):
                entries.update(_deletions("".join(values)))
            elif tag == _XMP_ORIENTATION and orientation and values != [str(orientation)]:
                entries.add(Entry("a rotation", "".join(values)))
            elif not _XMP_OF_THE_ENCODING.match(tag) and all(tag != field.tag for field in FIELDS):
                entries.update(_property_entries(tag, values))
    return entries


def _deletions(record: str) -> Iterator[Entry]:
    """Yield the tags and keywords that the user has deleted from a sidecar, which its record remembers."""
    with suppress(ValueError, TypeError, AttributeError):
        for field in ("deleted_tags", "deleted_keywords"):
            yield from (Entry("a deletion of a tag", str(tag)) for tag in json.loads(record).get(field, ()))


def _property_entries(tag: str, values: list[str]) -> Iterator[Entry]:
    """Yield the entries of one XMP property."""
    name = tag.rpartition("}")[2]
    kind = _XMP_KINDS.get(name, OTHER)
    if kind in (OTHER, "marked faces"):
        values = ["\n".join(values)]  # The parts of a structure mean something only together.
    for value in values:
        if kind == DATE:
            yield from _date_entries(value)
        elif name in ("GPSLatitude", "GPSLongitude") and (match := _XMP_DEGREES.fullmatch(value)):
            degrees = sum(float(part or 0) / 60**place for place, part in enumerate(match.groups()[:3]))
            yield _position_entry(name, -degrees if match[4] in "SW" else degrees)
        else:
            yield from _entry(kind, value, tag)


def _leaves(element: etree._Element) -> list[str]:
    """Return the values in a property, however deeply they are nested."""
    texts = []
    for node in element.iter("*"):
        texts += [node.get(name) for name in sorted(node.attrib) if not name.endswith(("}lang", "}parseType"))]
        texts.append(node.text or "")
    return [text.strip() for text in texts if text.strip()]


def _exif_entries(image: Image.Image) -> Iterator[Entry]:
    """Yield the entries of the EXIF and GPS fields, except those that describe only the encoding."""
    exif = image.getexif()
    for tag, value in (*exif.items(), *exif.get_ifd(IFD.Exif).items()):
        if tag in _EXIF_OF_THE_ENCODING:
            continue
        if tag in _WINDOWS_TEXTS and not isinstance(value, str):
            value = bytes(value).decode("utf-16-le", "replace")
        elif tag == Base.UserComment and isinstance(value, bytes):
            value = value[8:]  # The first bytes name its encoding.
        if tag == Base.XPKeywords:
            for keyword in _text(value).split(";"):
                yield from _entry(KEYWORD, keyword.strip())
        elif tag in (Base.DateTimeOriginal, Base.DateTimeDigitized):
            yield from _date_entries(_text(value))
        else:
            yield from _entry(_EXIF_KINDS.get(tag, CAMERA), _text(value), f"EXIF {tag}")
    # An editor that sets this date names itself. Otherwise it is the camera's, or the user's correction.
    if Base.Software not in exif:
        yield from _entry("a modification date", _text(exif.get(Base.DateTime, "")))
    for tag, value in exif.get_ifd(IFD.GPSInfo).items():
        if tag and (text := _text(value)):  # The first is the format's version.
            yield Entry(POSITION, text, f"GPS {tag}")


def _comments(image: Image.Image) -> Iterator[Entry]:
    """Yield the entries of comments and PNG text chunks, except those that encoders add."""
    comments = [content for marker, content in getattr(image, "applist", ()) if marker == "COM"]
    for comment in map(_text, comments or [image.info.get("comment", "")]):
        if not _ENCODER_COMMENT.match(comment):
            yield from _entry(CAPTION, comment)
    if image.format == "PNG":
        for name, text in getattr(image, "text", {}).items():
            if not _PNG_OF_THE_ENCODING.fullmatch(name):
                yield from _entry(OTHER, _text(text), name)


def _entry(kind: str, value: str, field: str = "") -> Iterator[Entry]:
    """Yield the entry, unless it is empty. Cameras write a rating of 0 for none."""
    if value and (kind, value) != (RATING, "0"):
        yield Entry(kind, folded(value) if kind == KEYWORD else value, field if kind in (CAMERA, OTHER) else "")


def _date_entries(text: str) -> Iterator[Entry]:
    """Yield the local time as digits, and the time zone if there is one."""
    if (digits := re.sub(r"\D", "", text[:19])).strip("0"):
        yield Entry(DATE, digits)
        if zone := re.search(r"(Z|[+-]\d\d:?\d\d)$", text[16:]):
            yield Entry(DATE, zone[0].replace(":", "").replace("Z", "+0000"), "zone")


def _position_entry(axis: str, degrees: float) -> Entry:
    return Entry(POSITION, f"{degrees:.5f}", axis)


def _text(value: Any) -> str:
    """Return a value of any type as text. A long one, such as a maker note, is replaced by its hash."""
    if isinstance(value, tuple):
        return "\n".join(map(_text, value))
    if isinstance(value, str) and not value.isascii() and max(value) <= "\xff":
        value = value.encode("latin-1")  # Pillow reads EXIF's text so, but most programs write UTF-8.
    if isinstance(value, bytes):
        if len(value) > 4096:
            return xxh3_128_hexdigest(value)
        try:
            value = value.decode()
        except UnicodeDecodeError:
            value = value.decode("latin-1")
    return str(value).strip("\0 \t\r\n")
