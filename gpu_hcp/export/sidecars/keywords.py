"""Merges tags, and the photo's own keywords, into a sidecar's keyword fields.

A tag X is ``gpu-hcp|X`` in the hierarchical fields and plain X in ``dc:subject``. Photo managers read only the first
field that they find, so each hierarchical field also gets all of the user's keywords. The record says which entries
gpu-hcp added. Only those are ever removed, and one that is missing from any field was deleted by the user.

Throughout, ``offered`` are the keywords to be copied from the photo and from its other sidecars.
"""

from collections.abc import Iterable, Sequence

from gpu_hcp.core.text import folded
from gpu_hcp.metadata.copied_keywords import (
    HIERARCHICAL_FIELDS,
    SEPARATOR,
    entry_key,
    is_tag,
    key_of,
    tags_in,
    users_entries,
    users_keywords,
)
from gpu_hcp.metadata.keywords import DIGIKAM, FIELDS, FLAT, LIGHTROOM, PARENT, Field, Keyword, Keywords, is_machine
from gpu_hcp.metadata.packet import Packet
from gpu_hcp.metadata.record import Record

_MIRROR_FIELDS = (
    Field("MicrosoftPhoto", "http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP", "Bag", "/"),
    Field("mediapro", "http://ns.iview-multimedia.com/mediapro/1.0/", "CatalogSets", "Bag", "|"),
)
"""digiKam repeats all keywords in these fields. No tag is added to them, but a stale one is removed."""


def recorded_tags(packet: Packet, record: Record) -> list[Keyword]:
    """Return the path of each tag that an export wrote and that is still there."""
    paths = (path[:end] for path in tags_in(packet) for end in range(1, len(path) + 1))
    found: dict[str, Keyword] = {}
    for path in paths:
        found.setdefault(key_of(path[-1]), path)
    return [path for key, path in found.items() if key in record.tags]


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
    record.entries = {entry_key(FLAT, path[-1]) for path in tags} | {entry_key(FLAT, name) for name in copied.flat}
    for field in FIELDS:
        record.entries |= {entry_key(field, field.spell(keyword)) for keyword in copied.whole()}
    record.entries &= {entry_key(field, text) for field in FIELDS for text in packet.keywords(field)}


def respect_tag_list(packet: Packet, record: Record, offered: Keywords, tags: Sequence[Keyword]) -> None:
    """At the first export, count the keywords that the user's ``digiKam:TagsList`` lacks as deleted.

    Photo managers that write this field show no other, so the user has already chosen to hide those keywords.
    """
    if not users_entries(packet, record)[DIGIKAM]:
        return
    keywords = users_keywords(packet, record).whole()
    if not record.tags:
        keywords += offered.whole()
    # A plain keyword that is also a tag is not counted: it needs its own entry, or it would be taken for gpu-hcp's.
    shown = {key_of(text) for text in packet.keywords(DIGIKAM)} | {key_of(name) for path in tags for name in path}
    record.deleted_keywords = {key_of(*keyword) for keyword in keywords} - shown


def note_deletions(packet: Packet, record: Record, offered: Keywords, inferred: bool) -> None:
    """Add to ``record`` the tags and keywords that the user has deleted from any field since the last export.

    ``inferred`` says that the sidecar had no record, so that this one was inferred from its content.
    """
    # A deleted tag was removed from every field, so if it is there again, the user put it back.
    record.deleted_tags -= {key_of(path[-1]) for path in tags_in(packet)}
    missing = {field: _missing_tags(packet, field, record.tags) for field in FIELDS}
    for tags in missing.values():
        # With an inferred record, a field that has none of several tags may never have had them.
        if not (inferred and len(tags) > 1 and tags == record.tags):
            record.deleted_tags |= tags

    keywords = [*offered.whole(), *users_keywords(packet, record).whole()]
    for field in FIELDS:
        held, candidates = set(map(key_of, packet.keywords(field))), keywords
        if field is FLAT:
            # A flat name that was deleted along with a tag's path says nothing about the user's keyword of that name.
            held |= missing[LIGHTROOM] | missing[DIGIKAM]
            candidates = [*keywords, *((name,) for name in offered.flat)]
        for keyword in candidates:
            text = field.spell(keyword)
            if entry_key(field, text) in record.entries and not _is_among(text, held):
                record.deleted_keywords.add(key_of(*keyword))


def _missing_tags(packet: Packet, field: Field, written: set[str]) -> set[str]:
    """Return the keys of the ``written`` tags that a field no longer holds."""
    if field is FLAT:
        names = [SEPARATOR.split(text)[-1] if is_tag(text) else text for text in packet.keywords(FLAT)]
    else:
        names = [name for path in tags_in(packet, [field]) for name in path]
    held = set(map(key_of, names))
    return written - held - {key_of(name) for path in tags_in(packet) for name in path if _is_among(name, held)}


def merge_keywords(packet: Packet, record: Record, tags: Sequence[Keyword], offered: Keywords) -> None:
    """Write the ``tags`` and the ``offered`` keywords that the user has not deleted. ``record`` is updated."""
    tags = [path for path in tags if key_of(path[-1]) not in record.deleted_tags]
    user_entries = users_entries(packet, record)
    for name in _filed_by_hand(packet, record, tags):
        for field in FIELDS:
            user_entries[field].append(field.spell((name,)))
    user_keywords = Keywords.of_fields(*user_entries.values())
    tags = _spelled_as(tags, user_keywords.joined(offered))
    paths = _tag_paths(tags)

    candidates = (*user_keywords.whole(), *offered.whole(), *((name,) for name in offered.flat))
    record.deleted_keywords &= {key_of(*keyword) for keyword in candidates}
    # A flat keyword in the photo may merely repeat a part of a path in the sidecar.
    unmatched = Keywords([*offered.paths, *user_keywords.paths], offered.flat).whole()
    copies = _visible([keyword for keyword in offered.whole() if keyword in unmatched], record)
    copied_names = {key_of(name) for keyword in copies for name in keyword} - record.deleted_keywords
    flat = [name for name in offered.flat if key_of(name) in copied_names]
    flat += [keyword[-1] for keyword in (*copies, *tags)]
    # Parents that a manager has repeated in the flat list stay as long as their paths do.
    parents = {key_of(name) for path in (*paths, *copies) for name in path[:-1]} - set(map(key_of, flat))
    repeated_parents = [
        text
        for text in packet.keywords(FLAT)
        if key_of(text) in parents and entry_key(FLAT, text) not in record.entries
    ]

    record.entries = set()
    packet.set_keywords(FLAT, [*_extended(FLAT, user_entries[FLAT], flat, record), *repeated_parents])
    for field in HIERARCHICAL_FIELDS:
        keywords = map(field.spell, _visible(user_keywords.whole(), record) + copies)
        packet.set_keywords(field, [*_extended(field, user_entries[field], keywords, record), *map(field.spell, paths)])
    current = {key_of(*path) for path in paths}
    for field in _MIRROR_FIELDS:
        kept = [text for text in packet.keywords(field) if not is_tag(text) or key_of(text) in current]
        packet.set_keywords(field, kept)
    written = {key_of(path[-1]) for path in tags}
    record.former_tags = (record.former_tags | record.tags) - written
    record.tags = written


def _visible(keywords: list[Keyword], record: Record) -> list[Keyword]:
    """Leave out the keywords that the user has deleted, and those that a program wrote for its own use."""
    return [
        keyword for keyword in keywords if not is_machine(keyword) and key_of(*keyword) not in record.deleted_keywords
    ]


def _extended(field: Field, users: list[str], wanted: Iterable[str], record: Record) -> list[str]:
    """Return the user's items and the ``wanted`` ones that they lack. The latter are added to ``record``."""
    items, held = list(users), set(map(key_of, users))
    for text in wanted:
        if key_of(text) not in held:
            items.append(text)
            held.add(key_of(text))
            record.entries.add(entry_key(field, text))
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


def _is_among(text: str, keys: set[str]) -> bool:
    """Tell whether a keyword is among ``keys``, whole or up to its first comma, where darktable splits keywords."""
    return key_of(text) in keys or key_of(text.partition(",")[0]) in keys
