"""Reads what the user has put in an XMP sidecar, without the tags and the copies that ``export --xmp`` added."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.coordinates import Position, parse_position
from gpu_hcp.decode.timestamps import parse_timestamp
from gpu_hcp.decode.xmp_text import as_utf8
from gpu_hcp.metadata.copied_keywords import users_keywords
from gpu_hcp.metadata.copied_properties import users_properties
from gpu_hcp.metadata.keywords import FIELDS, MAX_ITEMS, RDF, Keywords, text_of
from gpu_hcp.metadata.namesakes import Namesakes, stated_extension
from gpu_hcp.metadata.packet import Packet, name_of
from gpu_hcp.metadata.record import Record
from gpu_hcp.metadata.sidecar_files import read_sidecar

_TAKEN = ("exif:DateTimeOriginal", "photoshop:DateCreated")
_CREATED = ("exif:DateTimeDigitized", "xmp:CreateDate", "exif:GPSTimeStamp")
_POSITION = ("exif:GPSLatitude", "exif:GPSLongitude", "exif:GPSLatitudeRef", "exif:GPSLongitudeRef")
_DECLARED_ENCODING = re.compile(rb"\A\s*<\?xml[^>]*?encoding=.(?!utf)", re.IGNORECASE)


class XmpSidecar(NamedTuple):
    """The user's own values in one sidecar."""

    taken: str | None
    """When the photo was taken. It may be an unset clock's date."""
    created: str | None
    """When the file was made, which for a scan is another date."""
    position: Position | None
    keywords: Keywords


def read_xmp_sidecars(name: str, files: Sequence[str]) -> Iterator[XmpSidecar]:
    """Yield the sidecars among ``files`` that belong to the photo ``name``. Damaged ones are skipped."""
    for file in files:
        if file[-4:].lower() != ".xmp" or not (packet := _parsed(read_sidecar(file))):
            continue
        path = Path(file)
        if path.stem.lower() != name.lower():
            photo = path.parent / name
            if photo not in Namesakes([photo, *map(Path, files)]).owners(path, stated_extension(packet.root)):
                continue
        yield _users_values(packet)


def _parsed(content: bytes) -> Packet | None:
    with suppress(InputError):
        return Packet(content if _DECLARED_ENCODING.match(content) else as_utf8(content))
    return None


def _users_values(packet: Packet) -> XmpSidecar:
    record = Record.read(packet)
    properties = users_properties(packet, record) if record else packet.properties()

    def text(name: str) -> str:
        element = properties.get(name_of(name))
        return "" if element is None else text_of(next(element.iter(f"{RDF}li"), element))

    def date(names: Sequence[str]) -> str | None:
        return next(filter(None, (parse_timestamp(text(name)) for name in names)), None)

    keywords = Keywords()
    if sum(len(packet.keywords(field)) for field in FIELDS) <= MAX_ITEMS:
        keywords = users_keywords(packet, record) if record else Keywords.of_packet(packet.root)
    return XmpSidecar(date(_TAKEN), date(_CREATED), parse_position(*map(text, _POSITION)), keywords)
