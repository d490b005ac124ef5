"""``--relocate``, which records that the photos of one folder are now in another. Only the rows' paths change."""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.urls import absolute
from gpu_hcp.index.columns import GROUP_OF, PLACE, ROWS, UNCOMMITTED, Rows, prefix_of
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.segment import with_columns
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.writer import discard, publish, removals_of, write_rows


class Relocation:
    """The move of the rows under the folder ``old`` to the folder ``new``.

    ``old`` may be a root, a folder above some roots, or a folder below one. Relocating twice is the same as doing it
    once.
    """

    def __init__(self, snapshot: Snapshot, old: StrPath, new: StrPath) -> None:
        self._snapshot = snapshot
        self._source, self._target = (prefix_of(absolute(os.fspath(path))) for path in (old, new))
        if Store.entry(self._target) is not Entry.FOLDER:
            raise InputError(f"cannot relocate to {new}: there is no such folder")
        if not any(image.startswith((self._source, self._target)) for image in self._images()):
            roots = sorted({root for entry in snapshot.manifest.segments for root in entry.roots if root is not None})
            known = ", ".join(roots[:5]) or "none"
            raise InputError(f"cannot relocate {old}: no photo of the index is in it. Its roots: {known}")

    def moved(self, rows: Rows) -> Rows:
        """Return the rows with their new roots and paths."""
        return self._moved(rows)[0]

    def commit(self) -> Snapshot:
        """Rewrite the paths in one commit, and return the new snapshot. The caller holds the lock."""
        folder, old = self._snapshot.folder, self._snapshot.manifest
        changed, added, generation = {}, [], old.generation + 1
        for segment, start in self._snapshot.of_kind(Kind.PHOTOS, Kind.FAILURES):
            if not any(self._may_hold(root) for root in segment.entry.roots):
                continue
            names = [name for name in segment.column_names() if GROUP_OF.get(name, ROWS) == ROWS]
            rows, moved = self._moved(segment.read(names, np.arange(segment.entry.rows)))
            if len(moved := moved[segment.entry.alive()[moved]]):
                entry = with_columns(folder, segment.entry, Rows.joined([rows]), old)
                changed[entry.name] = replace(entry, generation=generation)
                records = [each for each in removals_of(self._snapshot, start + moved, generation) if each is not None]
                added += [replace(each, generation=generation) for each in write_rows(folder, records, old)]
        if not changed:
            return self._snapshot
        new = publish(folder, old, replace(old, segments=(*(changed.get(e.name, e) for e in old.segments), *added)))
        discard(folder, old, new)
        return Snapshot(folder, new)

    def _moved(self, rows: Rows) -> tuple[Rows, np.ndarray]:
        """Return the rows with their new roots and paths, and the positions of those that have moved."""
        roots, paths, moved = rows.row_roots(), rows.path.texts(), []
        into_subfolder = self._target.startswith(self._source)
        for row, (root, image) in enumerate(zip(roots, rows.images(), strict=True)):
            if (
                root is not None
                and image.startswith(self._source)
                and not (into_subfolder and image.startswith(self._target))
            ):
                roots[row] = self._new_root(prefix_of(root))
                paths[row] = (self._target + image[len(self._source) :])[len(prefix_of(roots[row])) :]
                moved.append(row)
        places = Rows.at(roots, paths)
        if "generation" in rows:
            places.generation[:] = rows.generation
            places.generation[moved] = UNCOMMITTED
        return rows | places, np.array(moved, int)

    def _new_root(self, root: str) -> str:
        """Return the root that a moved row gets, from the prefix of its old root."""
        if root.startswith(self._source):
            root = self._target + root[len(self._source) :]
        elif not self._target.startswith(root):
            root = self._target
        return os.path.dirname(root)

    def _may_hold(self, root: str | None) -> bool:
        """Return whether rows of this root can lie in the old folder."""
        return root is not None and (
            prefix_of(root).startswith(self._source) or self._source.startswith(prefix_of(root))
        )

    def _images(self) -> Iterator[str]:
        for _, rows in self._snapshot.scan(PLACE, Kind.PHOTOS, Kind.FAILURES):
            yield from (image for image, root in zip(rows.images(), rows.row_roots(), strict=True) if root is not None)
