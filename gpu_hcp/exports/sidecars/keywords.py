"""Merges tags, and the photo's own keywords, into a sidecar's keyword fields.

A tag X is ``gpu-hcp|X`` in the hierarchical fields and plain X in ``dc:subject``. Photo managers read only the first
field that they find, so each hierarchical field also gets all of the user's keywords. The record says which entries
gpu-hcp added. Only those are ever removed, and one that is missing from any field was deleted by the user.
"""

import re
from collections.abc import Iterable, Sequence

from gpu_hcp.exports.sidecars.packet import Packet
from gpu_hcp.exports.sidecars.record import Record, digest
from gpu_hcp.io.labels.keywords import DIGIKAM, FIELDS, FLAT, LIGHTROOM, PARENT, Field, Keyword, Keywords, is_machine
from gpu_hcp.io.labels.words import folded

_TREES = (LIGHTROOM, DIGIKAM)
_OTHER_TREES = (
    Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP", "Bag", "/"),
    Field("mediapro", "http://ns.iview-multimedia.com/mediapro/1.0/", "CatalogSets", "Bag", "|"),
)
"""digiKam repeats all keywords in these. No tag is added to them, but a stale one is removed."""
_SEPARATOR = re.compile("[|/]")


def key_of(*names: str) -> str:
    """Return the digest of a name or a path, which is the same in any letter case and with either separator."""
    return digest("-".join(folded(piece) for name in names for piece in _SEPARATOR.split(name)))


def tags_in(packet: Packet, fields: Iterable[Field] = _TREES) -> list[Keyword]:
    """Return the paths under ``gpu-hcp``, without that name."""
    paths = (field.parse(text) for field in fields for text in packet.keywords(field) if _is_tag(text))
    return list(dict.fromkeys(path[1:] for path in paths if len(path) > 1))


def recorded_tags(packet: Packet, record: Record) -> list[Keyword]:
    """Return the path of each tag that an export wrote and that is still there."""
    paths = (path[:end] for path in tags_in(packet) for end in range(1, len(path) + 1))
    found: dict[str, Keyword] = {}
    for path in paths:
        found.setdefault(key_of(path[-1]), path)
    return [path for key, path in found.items() if key in record.tags]


def users_keywords(packet: Packet, record: Record) -> Keywords:
    """Return the keywords that gpu-hcp did not add."""
    return Keywords.of_fields(*_users_entries(packet, record).values())


def in_every_field(packet: Packet) -> Keywords:
    """Return the keywords that all three fields hold, as they do for each one that an export copied."""
    found = Keywords.of_packet(packet.root)
    paths = [path for path in found.paths if all(field.spell(path) in packet.keywords(field) for field in FIELDS)]
    return Keywords(paths, [name for name in found.flat if any(name in path for path in paths)])


def infer_entries(packet: Packet, record: Record, copied: Keywords) -> None:
    """Fill in ``record`` for a sidecar that has none: a user's own, or one that an earlier release wrote.

    Its keywords count as the user's, except for tags and for those in ``copied``.
    """
    tags = tags_in(packet)
    record.tags = {key_of(path[-1]) for path in tags}
    record.entries = {_entry(FLAT, path[-1]) for path in tags} | {_entry(FLAT, name) for name in copied.flat}
    for field in FIELDS:
        record.entries |= {_entry(field, field.spell(keyword)) for keyword in copied.whole()}
    record.entries &= {_entry(field, text) for field in FIELDS for text in packet.keywords(field)}


def respect_tag_list(packet: Packet, record: Record, offered: Keywords, tags: Sequence[Keyword]) -> None:
    """At the first export, count the keywords that the user's ``digiKam:TagsList`` lacks as deleted.

    Managers that write this field show only it, so they hide those keywords already, at the user's wish.
    """
    if not _users_entries(packet, record)[DIGIKAM]:
        return
    keywords = users_keywords(packet, record).whole()
    if not record.tags:
        keywords += offered.whole()
    # A plain keyword that is also a tag needs an entry of its own, or it would pass for gpu-hcp's.
    shown = {key_of(text) for text in packet.keywords(DIGIKAM)} | {key_of(name) for path in tags for name in path}
    record.deleted_keywords = {key_of(*keyword) for keyword in keywords} - shown


def note_deletions(packet: Packet, record: Record, offered: Keywords, inferred: bool) -> None:
    """Add to ``record`` the tags and keywords that the user has deleted from any field since the last export."""
    # A deleted tag was removed from every field, so one that is there again was put back.
    record.deleted_tags -= {key_of(path[-1]) for path in tags_in(packet)}
    missing = {field: _missing_tags(packet, field, record.tags) for field in FIELDS}
    for tags in missing.values():
        # With no record, a field that has none of several tags may never have had them.
        if not (inferred and len(tags) > 1 and tags == record.tags):
            record.deleted_tags |= tags

    keywords = [*offered.whole(), *users_keywords(packet, record).whole()]
    for field in FIELDS:
        held, candidates = set(map(key_of, packet.keywords(field))), keywords
        if field is FLAT:
            # A plain name that went together with a tag's path says nothing about the keyword of that name.
            held |= missing[LIGHTROOM] | missing[DIGIKAM]
            candidates = [*keywords, *((name,) for name in offered.flat)]
        for keyword in candidates:
            text = field.spell(keyword)
            if _entry(field, text) in record.entries and not _is_among(text, held):
                record.deleted_keywords.add(key_of(*keyword))


def _missing_tags(packet: Packet, field: Field, written: set[str]) -> set[str]:
    if field is FLAT:
        names = [_SEPARATOR.split(text)[-1] if _is_tag(text) else text for text in packet.keywords(FLAT)]
    else:
        names = [name for path in tags_in(packet, [field]) for name in path]
    held = set(map(key_of, names))
    return written - held - {key_of(name) for path in tags_in(packet) for name in path if _is_among(name, held)}


def merge_keywords(packet: Packet, record: Record, tags: Sequence[Keyword], offered: Keywords) -> None:
    """Write the ``tags`` and the ``offered`` keywords that the user has not deleted. ``record`` is updated."""
    tags = [path for path in tags if key_of(path[-1]) not in record.deleted_tags]
    users = _users_entries(packet, record)
    for name in _filed_by_hand(packet, record, tags):
        for field in FIELDS:
            users[field].append(field.spell((name,)))
    own = Keywords.of_fields(*users.values())
    tags = _spelled_as(tags, own.joined(offered))
    paths = _tag_paths(tags)

    candidates = (*own.whole(), *offered.whole(), *((name,) for name in offered.flat))
    record.deleted_keywords &= {key_of(*keyword) for keyword in candidates}
    # A plain keyword of the photo's may be only a piece of a path in the sidecar.
    unmatched = Keywords([*offered.paths, *own.paths], offered.flat).whole()
    copies = _shown([keyword for keyword in offered.whole() if keyword in unmatched], record)
    copied_names = {key_of(name) for keyword in copies for name in keyword} - record.deleted_keywords
    flat = [name for name in offered.flat if key_of(name) in copied_names]
    flat += [keyword[-1] for keyword in (*copies, *tags)]
    # Parents that a manager has repeated in the flat list stay as long as their paths do.
    parents = {key_of(name) for path in (*paths, *copies) for name in path[:-1]} - set(map(key_of, flat))
    repeated_parents = [
        text for text in packet.keywords(FLAT) if key_of(text) in parents and _entry(FLAT, text) not in record.entries
    ]

    record.entries = set()
    packet.set_keywords(FLAT, [*_extended(FLAT, users[FLAT], flat, record), *repeated_parents])
    for field in _TREES:
        keywords = map(field.spell, _shown(own.whole(), record) + copies)
        packet.set_keywords(field, [*_extended(field, users[field], keywords, record), *map(field.spell, paths)])
    current = {key_of(*path) for path in paths}
    for field in _OTHER_TREES:
        kept = [text for text in packet.keywords(field) if not _is_tag(text) or key_of(text) in current]
        packet.set_keywords(field, kept)
    written = {key_of(path[-1]) for path in tags}
    record.former_tags = (record.former_tags | record.tags) - written
    record.tags = written


def _shown(keywords: list[Keyword], record: Record) -> list[Keyword]:
    """Leave out what the user has deleted, and what a program noted for itself."""
    return [each for each in keywords if not is_machine(each) and key_of(*each) not in record.deleted_keywords]


def _extended(field: Field, users: list[str], wanted: Iterable[str], record: Record) -> list[str]:
    """Return the user's items and the ``wanted`` ones that they lack. The latter are added to ``record``."""
    items, held = list(users), set(map(key_of, users))
    for text in wanted:
        if key_of(text) not in held:
            items.append(text)
            held.add(key_of(text))
            record.entries.add(_entry(field, text))
    return items


def _tag_paths(tags: Sequence[Keyword]) -> list[Keyword]:
    """Return the hierarchical entries. A tag that another one's path passes through needs none of its own."""
    ancestors = {key_of(*path[:end]) for path in tags for end in range(1, len(path))}
    return [(PARENT, *path) for path in tags if key_of(*path) not in ancestors]


def _spelled_as(tags: Sequence[Keyword], users: Keywords) -> list[Keyword]:
    """Give a tag outside any hierarchy the spelling of the user's keyword of that name."""
    names = [*users.flat, *(name for path in users.paths for name in path)]
    spellings = {folded(name): name for name in reversed(names)}
    return [(spellings.get(folded(path[0]), path[0]),) if len(path) == 1 else path for path in tags]


def _filed_by_hand(packet: Packet, record: Record, tags: Sequence[Keyword]) -> list[str]:
    """Return the names under ``gpu-hcp`` that no export put there. They become plain keywords of the user's."""
    present = tags_in(packet)
    known = record.tags | record.former_tags | {key_of(path[-1]) for path in tags}
    known |= {key_of(name) for path in present for name in path[:-1]}
    known |= {key_of(path[-1].partition(",")[0]) for path in present if "," in path[-1]}
    return [path[-1] for path in present if key_of(path[-1]) not in known]


def _users_entries(packet: Packet, record: Record) -> dict[Field, list[str]]:
    """Return each field's items that gpu-hcp did not add, in the order of ``FIELDS``."""
    users: dict[Field, list[str]] = {field: [] for field in FIELDS}
    flat = packet.keywords(FLAT)
    # darktable and Lightroom repeat the parents of every path in the flat list.
    parents = {key_of(PARENT)}
    if key_of(PARENT) in map(key_of, flat):
        parents |= {key_of(name) for path in tags_in(packet) for name in path[:-1]}
    singles, users_names = set(record.deleted_keywords), set()
    for field in _TREES:
        for text in packet.keywords(field):
            if _is_tag(text):
                continue
            singles.add(key_of(text))
            path = field.parse(text)
            if _entry(field, text) not in record.entries:
                users[field].append(text)
                users_names |= set(map(key_of, path))
            elif _entry(FLAT, path[-1]) in record.entries:
                parents |= set(map(key_of, path[:-1]))
    for text in flat:
        is_added = _is_tag(text) or _entry(FLAT, text) in record.entries or key_of(text) in parents - singles
        if key_of(text) in users_names or not is_added:
            users[FLAT].append(text)
    return users


def _entry(field: Field, text: str) -> str:
    return key_of(field.name, text)


def _is_tag(text: str) -> bool:
    return folded(_SEPARATOR.split(text)[0]) == PARENT


def _is_among(text: str, keys: set[str]) -> bool:
    """darktable splits a keyword at its commas, which is no deletion."""
    return key_of(text) in keys or key_of(text.partition(",")[0]) in keys
