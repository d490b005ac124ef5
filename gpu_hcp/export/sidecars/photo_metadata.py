"""Converts a photo's embedded metadata to the XMP that a sidecar must repeat in order not to hide any of it."""

import io
import re
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from gpu_hcp.core.errors import InputError
from gpu_hcp.export.sidecars.exif_iptc import properties_of_exif, properties_of_iptc
from gpu_hcp.metadata.blocks import TIFF_START
from gpu_hcp.metadata.embedded import embedded, without_padding
from gpu_hcp.metadata.iptc import text_of_unknown_encoding
from gpu_hcp.metadata.keywords import FIELDS, Keywords, text_of
from gpu_hcp.metadata.namesakes import is_raw
from gpu_hcp.metadata.packet import NAMESPACES, Packet, Properties, name_of

_EDIT_NAMESPACES = (
    NAMESPACES["crs"],
    NAMESPACES["darktable"],
    "http://ns.adobe.com/camera-raw-saved-settings/1.0/",
    "http://ns.adobe.com/camera-raw-defaults/1.0/",
    "http://ns.apple.com/adjustment-settings/1.0/",
)
"""The namespaces of develop settings. An exported photo lists those already applied, and a manager would reapply them.
"""
_FILE_NAMESPACES = (
    NAMESPACES["gpuhcp"],
    NAMESPACES["xmpNote"],
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    *(f"http://ns.google.com/photos/1.0/{name}/" for name in ("audio", "camera", "container", "depthmap", "image")),
)
"""The namespaces that describe the containing file itself, or that hold further pictures and audio."""
_FILE_PROPERTIES = (
    "crs:RawFileName",
    "exif:MakerNote",
    "exif:NativeDigest",
    "photoshop:DocumentAncestors",
    "photoshop:EmbeddedXMPDigest",
    "photoshop:LegacyIPTCDigest",
    "photoshop:SidecarForExtension",
    "tiff:NativeDigest",
    "xmp:Thumbnails",
)
_EXIF_FIRST = ("tiff:Orientation", "exif:DateTimeOriginal", "exif:GPSLatitude", "exif:GPSLongitude")
"""The properties for which EXIF takes precedence over XMP, as it does in the index."""
_TURNED_BY_DECODER = re.compile(rb"....(ftyp(?!crx )|JXL )", re.DOTALL)
"""Matches HEIC, AVIF and JPEG XL, whose decoders apply the rotation. An orientation in a sidecar would apply it twice.
"""


class Metadata(NamedTuple):
    """The metadata of a photo or a sidecar."""

    keywords: Keywords
    properties: Properties
    """The XMP properties other than the keywords."""


def read_metadata(photo: Path) -> Metadata:
    """Read the XMP, IPTC and EXIF inside ``photo``. Raises InputError if a sidecar would hide what cannot be read."""
    inside = embedded(photo)
    if inside.unread:
        raise InputError(f"a sidecar would hide keywords that cannot be read: {inside.unread[0]}")
    xmp: Properties = {}
    iptc: Properties = {}
    with photo.open("rb") as stream:
        start = stream.read(16)
        exif = properties_of_exif(stream) if TIFF_START.match(start) else {}
    for kind, data in inside.blocks:
        if kind == "xmp":
            xmp = _properties_of_xmp(data) | xmp
        elif kind == "iptc":
            try:
                iptc = properties_of_iptc(data) | iptc
            except InputError as error:
                raise InputError(f"a sidecar would hide texts that cannot be read: {photo}: {error}") from error
        elif kind in ("exif", "gps"):
            exif = properties_of_exif(io.BytesIO(data), only_gps=kind == "gps") | exif
    properties = exif | iptc | xmp
    for name in map(name_of, _EXIF_FIRST):
        # XMP's date may be the same one with a time zone.
        if name in exif and not text_of(properties[name]).startswith(text_of(exif[name])):
            properties[name] = exif[name]
    if _TURNED_BY_DECODER.match(start):
        properties.pop(name_of("tiff:Orientation"), None)
    return Metadata(inside.keywords, transferable(properties, photo))


def transferable(properties: Properties, photo: Path) -> Properties:
    """Keep the properties that may be copied to a sidecar of ``photo``. Keywords are merged separately."""
    namespaces = [*_EDIT_NAMESPACES, *_FILE_NAMESPACES]
    applied = properties.get(name_of("crs:AlreadyApplied"))
    if is_raw(photo) and (applied is None or text_of(applied).lower() != "true"):
        namespaces.remove(NAMESPACES["crs"])
    prefixes = tuple(name_of(f"{{{namespace}}}") for namespace in namespaces)
    left_out = {*map(name_of, _FILE_PROPERTIES), *(name_of(field.tag) for field in FIELDS)}
    return {
        name: element
        for name, element in properties.items()
        if name == name_of("darktable:colorlabels") or not (name in left_out or name.startswith(prefixes))
    }


def _properties_of_xmp(block: bytes) -> Properties:
    """Read as much as possible: photo managers also show what they can of a malformed packet."""
    content = without_padding(block)
    for attempt, recover in ((content, False), (text_of_unknown_encoding(content).encode(), True)):
        try:
            found = Packet(attempt, recover).properties()
        except (InputError, ValueError):
            continue
        return {name: element for name, element in found.items() if _is_well_formed(element)}
    return {}


def _is_well_formed(element: etree._Element) -> bool:
    """Tell whether an element is valid XML. One recovered from a malformed packet may use an undeclared prefix or
    entity.
    """
    try:
        etree.fromstring(etree.tostring(element, with_tail=False))
    except etree.XMLSyntaxError:
        return False
    return True
