"""What has happened to an index's photos since a generation. docs/index-format.md has the rules."""

from numbers import Integral
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.search.catalogue import Catalogue


class Changes(NamedTuple):
    added: np.ndarray
    updated: np.ndarray
    """Both bool [rows of the catalogue]."""
    removed: list[Rows]
    """Their places."""


def changes_since(public_generation: int, snapshot: Snapshot, catalogue: Catalogue) -> Changes:
    """Segments that are older are not read, unless a photo has gone whose path one of their rows might have."""
    manifest, generation = snapshot.manifest, _own_generation(public_generation, snapshot)
    newer, updated = np.zeros(len(catalogue), bool), np.zeros(len(catalogue), bool)
    for segment, start in catalogue.snapshot.of_kind(Kind.PHOTOS):
        if segment.entry.generation > generation and len(rows := segment.sound(["generation"])):
            newer[start + rows] = segment.read(["generation"], rows).generation > generation
    gone = _gone_since(generation, snapshot)
    back = catalogue.rows_at({image for rows in gone for image in rows.images()})
    updated[list(back.values())] = True
    if manifest.rescored > generation:
        updated |= catalogue.usable & ~newer
    for row, answers in catalogue.answered_rows().items():
        if not newer[row] and any(answer.generation > generation for answer in answers):
            updated[row] = True
    seen, removed = set(back), []
    for places in gone:
        new = {image: row for row, image in enumerate(places.images()) if image not in seen}
        seen.update(new)
        if new:
            removed.append(places[np.array(sorted(new.values()))])
    return Changes(newer & ~updated, updated, removed)


def _own_generation(public: int, snapshot: Snapshot) -> int:
    """Turn a generation that a user gave into the index's own count of commits, or refuse it."""
    if not isinstance(public, Integral) or public < 0:
        raise UsageError(f"a generation is a whole number of 0 or more, not {public!r}")
    if public == 0:
        return 0
    manifest = snapshot.manifest
    generation = public - manifest.generation_offset
    if not 0 <= generation <= manifest.generation:
        raise StorageError(
            f"{snapshot.folder} is at generation {manifest.public_generation} and never had {public}, "
            "so that is another index's, or this one was made anew. Export everything, with --since 0"
        )
    if generation < manifest.oldest_generation:
        raise StorageError(
            f"{snapshot.folder} no longer knows what has changed since generation {public}, "
            f"only since {manifest.generation_offset + manifest.oldest_generation}. Export everything, with --since 0"
        )
    return generation


def _gone_since(generation: int, snapshot: Snapshot) -> list[Rows]:
    """The rows that were there in that generation, and have been removed or replaced."""
    names, gone = [*PLACE, "generation", "removed"], []
    for segment, _ in snapshot.of_kind(Kind.REMOVALS):
        if segment.entry.generation > generation and len(live := segment.sound(names)):
            rows = segment.read(names, live)
            if (were_there := (rows.generation <= generation) & (rows.removed > generation)).any():
                gone.append(rows[were_there].copy())
    return gone
