"""Tells the user's keywords in a sidecar from the tags and the copies that ``export --xmp`` added."""

import re
from collections.abc import Iterable

from gpu_hcp.core.text import folded
from gpu_hcp.metadata.keywords import DIGIKAM, FIELDS, FLAT, LIGHTROOM, PARENT, Field, Keyword, Keywords
from gpu_hcp.metadata.packet import Packet
from gpu_hcp.metadata.record import Record, digest

HIERARCHICAL_FIELDS = (LIGHTROOM, DIGIKAM)
SEPARATOR = re.compile("[|/]")


def key_of(*names: str) -> str:
    """Return the digest of a name or a path, which is the same in any letter case and with either separator."""
    return digest("-".join(folded(piece) for name in names for piece in SEPARATOR.split(name)))


def tags_in(packet: Packet, fields: Iterable[Field] = HIERARCHICAL_FIELDS) -> list[Keyword]:
    """Return the paths under ``gpu-hcp``, without that name."""
    paths = (field.parse(text) for field in fields for text in packet.keywords(field) if is_tag(text))
    return list(dict.fromkeys(path[1:] for path in paths if len(path) > 1))


def users_keywords(packet: Packet, record: Record) -> Keywords:
    """Return the keywords that gpu-hcp did not add."""
    return Keywords.of_fields(*users_entries(packet, record).values())


def users_entries(packet: Packet, record: Record) -> dict[Field, list[str]]:
    """Return each field's items that gpu-hcp did not add, in the order of ``FIELDS``."""
    users: dict[Field, list[str]] = {field: [] for field in FIELDS}
    flat = packet.keywords(FLAT)
    # darktable and Lightroom repeat the parents of every path in the flat list.
    parents = {key_of(PARENT)}
    if key_of(PARENT) in map(key_of, flat):
        parents |= {key_of(name) for path in tags_in(packet) for name in path[:-1]}
    singles, users_names = set(record.deleted_keywords), set()
    for field in HIERARCHICAL_FIELDS:
        for text in packet.keywords(field):
            if is_tag(text):
                continue
            singles.add(key_of(text))
            path = field.parse(text)
            if entry_key(field, text) not in record.entries:
                users[field].append(text)
                users_names |= set(map(key_of, path))
            elif entry_key(FLAT, path[-1]) in record.entries:
                parents |= set(map(key_of, path[:-1]))
    for text in flat:
        is_added = is_tag(text) or entry_key(FLAT, text) in record.entries or key_of(text) in parents - singles
        if key_of(text) in users_names or not is_added:
            users[FLAT].append(text)
    return users


def entry_key(field: Field, text: str) -> str:
    """Return the key under which the record lists an item of a field."""
    return key_of(field.name, text)


def is_tag(text: str) -> bool:
    """Tell whether an item is ``gpu-hcp`` or a path under it."""
    return folded(SEPARATOR.split(text)[0]) == PARENT
