"""Keeps a sidecar's copies of the photo's rating, caption and other properties up to date.

It is a three-way merge. The record says what was copied: a value that is still that one follows the photo, and any
other is the user's and stays.
"""

import math
import re

from lxml import etree

from gpu_hcp.exports.sidecars.packet import XML, Packet, Properties, is_property, name_of
from gpu_hcp.exports.sidecars.record import EDITED, Record, digest
from gpu_hcp.io.labels.keywords import RDF

_POSITION = (name_of("exif:GPSLatitude"), name_of("exif:GPSLongitude"))
_DATE_TAKEN, _DATE_CREATED = name_of("exif:DateTimeOriginal"), name_of("photoshop:DateCreated")
_ALTITUDE = name_of("exif:GPSAltitude")
_MOMENT = re.compile(r"(\d{4})[-:](\d\d)[-:](\d\d)[T ](\d\d):(\d\d)(?::(\d\d))?[-+.:\dZ]*")
_COORDINATE = re.compile(r"(\d{1,3}),(\d{1,2}(?:\.\d*)?)(?:,(\d{1,2}(?:\.\d*)?))?([NSEW])")
_FRACTION = re.compile(r"(\d{1,12})/([1-9]\d{0,11})")


def users_properties(packet: Packet, record: Record) -> Properties:
    """Return the packet's properties that are not unedited copies."""
    return {name: element for name, element in packet.properties().items() if not _is_copy(name, element, record)}


def overlaid(lower: Properties, upper: Properties) -> Properties:
    """Join two sources. The upper one counts where both have a property."""
    joined = lower | upper
    # Managers prefer the date taken, so the lower one's would overrule a corrected date of creation.
    if _DATE_CREATED in upper and _DATE_TAKEN not in upper:
        joined.pop(_DATE_TAKEN, None)
    return joined


def merge_properties(packet: Packet, record: Record, source: Properties, same_picture: bool) -> None:
    """Copy ``source`` into ``packet`` and remove the copies that it no longer has. ``record`` is updated."""
    present, users = packet.properties(), users_properties(packet, record)
    # A latitude that the user corrected goes with the longitude that stood beside it.
    if any(name in users for name in _POSITION):
        users |= {name: present[name] for name in _POSITION if name in present}
    wanted, before = overlaid(source, users), record.properties
    record.properties = {}
    for name in dict.fromkeys([*wanted, *present]):
        key = digest(name)
        if name in users:
            if key in before:
                record.properties[key] = EDITED
        elif name not in wanted:
            packet.remove_property(name)
        elif name not in present and key in before and same_picture:
            record.properties[key] = EDITED
        else:
            record.properties[key] = _digests(wanted[name])
            if name not in present or record.properties[key] != before[key]:
                packet.set_property(wanted[name])


def _is_copy(name: str, element: etree._Element, record: Record) -> bool:
    return str(record.properties.get(digest(name))).partition(" ")[0] == digest(_value(element, rough=True))


def _digests(element: etree._Element) -> str:
    """The rough digest recognises the copy after a manager has rewritten it. The exact one shows any new value."""
    return f"{digest(_value(element, rough=True))} {digest(_value(element, rough=False))}"


def _value(element: etree._Element, rough: bool) -> str:
    """Spell out a value in a form that is the same for all the ways in which RDF can write it."""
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
        # In steps of about a metre, shifted so that no round number lies on the edge of a step.
        return f"{math.floor(degrees * 1e5 + 1 / math.e)}{side}"
    if name == _ALTITUDE and (fraction := _FRACTION.fullmatch(text)):
        return str(math.floor(int(fraction[1]) / int(fraction[2]) + 1e-4))
    return " ".join(text.split())
