"""Tells the user's properties in a sidecar from the copies that ``export --xmp`` made of the photo's."""

import math
import re

from lxml import etree

from gpu_hcp.metadata.keywords import RDF
from gpu_hcp.metadata.packet import XML, Packet, Properties, is_property, name_of
from gpu_hcp.metadata.record import Record, digest

_POSITION = (name_of("exif:GPSLatitude"), name_of("exif:GPSLongitude"))
_ALTITUDE = name_of("exif:GPSAltitude")
_MOMENT = re.compile(r"(\d{4})[-:](\d\d)[-:](\d\d)[T ](\d\d):(\d\d)(?::(\d\d))?[-+.:\dZ]*")
_COORDINATE = re.compile(r"(\d{1,3}),(\d{1,2}(?:\.\d*)?)(?:,(\d{1,2}(?:\.\d*)?))?([NSEW])")
_FRACTION = re.compile(r"(\d{1,12})/([1-9]\d{0,11})")


def users_properties(packet: Packet, record: Record) -> Properties:
    """Return the packet's properties that are not unedited copies."""
    present = packet.properties()
    users = {name: element for name, element in present.items() if not _is_copy(name, element, record)}
    # A latitude that the user corrected goes with the longitude that stood beside it.
    if any(name in users for name in _POSITION):
        users |= {name: present[name] for name in _POSITION if name in present}
    return users


def _is_copy(name: str, element: etree._Element, record: Record) -> bool:
    """Tell whether a property still has the value that an export copied."""
    return str(record.properties.get(digest(name))).partition(" ")[0] == digest(_value(element, rough=True))


def digests_of(element: etree._Element) -> str:
    """Return a property's rough and exact digests, separated by a space.

    The rough one recognises the copy after a photo manager has rewritten it. The exact one detects any new value.
    """
    return f"{digest(_value(element, rough=True))} {digest(_value(element, rough=False))}"


def _value(element: etree._Element, rough: bool) -> str:
    """Return a value as canonical text, which is the same for all of the ways in which RDF can write it."""
    attributes = {name_of(tag): text.strip() for tag, text in element.attrib.items() if is_property(tag)}
    if rough:
        attributes = {name: _rough(name, text) for name, text in attributes.items()}
    parts = [f"{name}={text}" for name, text in attributes.items()]
    for child in element.iterfind("*"):
        value = _value(child, rough)
        if is_property(child.tag):
            value = f"{name_of(child.tag)}={value}"
        elif (language := child.get(f"{XML}lang", "x-default").lower()) != "x-default":
            value = f"{language}={value}"
        parts.append(value)
    if parts:
        return ", ".join(parts if element.tag == f"{RDF}Seq" else sorted(parts))
    text = element.get(f"{RDF}resource") or (element.text or "").strip()
    return _rough(name_of(element.tag) if is_property(element.tag) else "", text) if rough else text


def _rough(name: str, text: str) -> str:
    """Drop what darktable and Exiv2 change as they rewrite a value: its notation, a time zone, the last digits."""
    if moment := _MOMENT.fullmatch(text):
        return "".join(moment.groups("00"))
    if coordinate := _COORDINATE.fullmatch(text):
        *parts, side = coordinate.groups("0")
        degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
        # Round to steps of about a metre, shifted so that no round number lies on the edge of a step.
        return f"{math.floor(degrees * 1e5 + 1 / math.e)}{side}"
    if name == _ALTITUDE and (fraction := _FRACTION.fullmatch(text)):
        return str(math.floor(int(fraction[1]) / int(fraction[2]) + 1e-4))
    return " ".join(text.split())
