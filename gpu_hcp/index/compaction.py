"""Compaction, which merges small segments and rewrites those with many dead rows or a damaged block."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from gpu_hcp.index.columns import Rows
from gpu_hcp.index.manifest import Kind, Manifest, SegmentEntry
from gpu_hcp.index.segment import DamageError, Segment, write_segment

SEGMENT_ROWS = 16_384
SMALL_SEGMENTS = 8
"""Segments under half full are merged once there are this many of a kind."""
MAX_DEAD_FRACTION = 0.25
"""A segment is rewritten if more than this fraction of its rows are dead."""
KEPT_REMOVALS = 100_000
"""The least number of removal records that are kept. An index with more photos keeps as many as it has photos."""

_Part = TypeVar("_Part")


def is_small(entry: SegmentEntry) -> bool:
    return 2 * entry.live < SEGMENT_ROWS


def groups_to_merge(segments: Sequence[Segment], damaged: Collection[str]) -> Iterator[list[Segment]]:
    """Yield the groups of segments that should each be rewritten as one.

    The segments of a group have the same columns, and fit in one segment. ``damaged`` names the segments that are known
    to have damage.
    """

    def needs_rewrite(entry: SegmentEntry) -> bool:
        return entry.name in damaged or entry.live < (1 - MAX_DEAD_FRACTION) * entry.rows

    for kind in Kind:
        of_kind = [segment for segment in segments if segment.entry.kind is kind]
        crowded = sum(is_small(segment.entry) for segment in of_kind) >= SMALL_SEGMENTS
        by_schema: dict[object, list[Segment]] = {}
        for segment in of_kind:
            chosen = needs_rewrite(segment.entry) or (crowded and is_small(segment.entry))
            # A segment with a live row in a damaged block waits until that photo has been read again.
            if chosen and len(rows := segment.intact_rows(None)) == segment.entry.live:
                by_schema.setdefault(segment.read(None, rows[:1]).schema, []).append(segment)
        for compatible in by_schema.values():
            for group in segment_sized_groups(compatible, lambda segment: segment.entry.live):
                if len(group) > 1 or needs_rewrite(group[0].entry):
                    yield group


def merged(manifest: Manifest, group: Sequence[Segment]) -> Manifest | None:
    """Write a group as one segment, and return a manifest that has it in the group's place.

    The rows keep their order. Return None if a live row proves to be damaged.
    """
    try:
        rows = Rows.joined([segment.read(None, segment.live()).copy() for segment in group])
    except DamageError:
        return None
    entry = write_segment(group[0].folder, rows, manifest)
    entry = replace(entry, generation=max(segment.entry.generation for segment in group))
    first, *others = (segment.entry.name for segment in group)
    segments = (entry if old.name == first else old for old in manifest.segments if old.name not in others)
    return replace(manifest, segments=tuple(segments))


def with_bounded_history(manifest: Manifest) -> Manifest:
    """Return the manifest without its oldest segments of removals, if the newer ones hold enough records."""
    room, dropped = max(KEPT_REMOVALS, manifest.count(Kind.PHOTOS)), []
    for entry in sorted(manifest.of_kind(Kind.REMOVALS), key=lambda entry: -entry.generation):
        if room < 0 or entry.generation <= manifest.oldest_generation:
            dropped.append(entry)
        room -= entry.live
    oldest = max([manifest.oldest_generation, *(entry.generation for entry in dropped)])
    return replace(manifest, segments=tuple(e for e in manifest.segments if e not in dropped), oldest_generation=oldest)


def segment_sized_groups(parts: Iterable[_Part], rows_of: Callable[[_Part], int]) -> Iterator[list[_Part]]:
    """Yield consecutive parts in groups of at most ``SEGMENT_ROWS`` rows. A larger part is a group by itself."""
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
