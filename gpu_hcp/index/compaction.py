"""Which segments are rewritten, and how: small ones are merged, and dead rows and damaged blocks left behind."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from gpu_hcp.index.columns import Rows
from gpu_hcp.index.manifest import Kind, Manifest, SegmentEntry
from gpu_hcp.index.segment import DamageError, Segment, write_segment

SEGMENT_ROWS = 16_384
SMALL_SEGMENTS = 8
"""Segments under half full are merged once there are this many of a kind."""
DEAD_SHARE = 0.25
"""A segment with more dead rows than this is rewritten."""
KEPT_REMOVALS = 100_000
"""Or as many as the index has photos, if that is more."""

_Part = TypeVar("_Part")


def is_small(entry: SegmentEntry) -> bool:
    return 2 * entry.live < SEGMENT_ROWS


def groups_to_merge(segments: Sequence[Segment], damaged: Collection[str]) -> Iterator[list[Segment]]:
    """Each group has the same columns, and fits one segment."""

    def is_spoiled(entry: SegmentEntry) -> bool:
        return entry.name in damaged or entry.live < (1 - DEAD_SHARE) * entry.rows

    for kind in Kind:
        own = [segment for segment in segments if segment.entry.kind is kind]
        crowded = sum(is_small(segment.entry) for segment in own) >= SMALL_SEGMENTS
        alike: dict[object, list[Segment]] = {}
        for segment in own:
            chosen = is_spoiled(segment.entry) or (crowded and is_small(segment.entry))
            # One that still has a live row in a damaged block waits until that photo has been read again.
            if chosen and len(rows := segment.sound(None)) == segment.entry.live:
                alike.setdefault(segment.read(None, rows[:1]).schema, []).append(segment)
        for each in alike.values():
            for group in fitting_together(each, lambda segment: segment.entry.live):
                if len(group) > 1 or is_spoiled(group[0].entry):
                    yield group


def merged(manifest: Manifest, group: Sequence[Segment]) -> Manifest | None:
    """With a new segment in the group's place, which keeps the order of rows."""
    try:
        rows = Rows.joined([segment.read(None, segment.live()).copy() for segment in group])
    except DamageError:
        return None
    entry = write_segment(group[0].folder, rows, manifest)
    entry = replace(entry, generation=max(segment.entry.generation for segment in group))
    first, *others = (segment.entry.name for segment in group)
    segments = (entry if each.name == first else each for each in manifest.segments if each.name not in others)
    return replace(manifest, segments=tuple(segments))


def with_bounded_history(manifest: Manifest) -> Manifest:
    """Without the oldest records of removals, where the newer ones are enough."""
    room, dropped = max(KEPT_REMOVALS, manifest.count(Kind.PHOTOS)), []
    for entry in sorted(manifest.of_kind(Kind.REMOVALS), key=lambda entry: -entry.generation):
        dropped += [entry] * (room < 0 or entry.generation <= manifest.oldest_generation)
        room -= entry.live
    oldest = max([manifest.oldest_generation, *(entry.generation for entry in dropped)])
    return replace(manifest, segments=tuple(e for e in manifest.segments if e not in dropped), oldest_generation=oldest)


def fitting_together(parts: Iterable[_Part], rows_of: Callable[[_Part], int]) -> Iterator[list[_Part]]:
    group: list[_Part] = []
    room = SEGMENT_ROWS
    for part in parts:
        if group and rows_of(part) > room:
            yield group
            group, room = [], SEGMENT_ROWS
        group.append(part)
        room -= rows_of(part)
    if group:
        yield group
