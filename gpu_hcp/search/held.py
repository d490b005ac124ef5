"""Finds the rows that an index holds for some photos."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.io.images import Source
from gpu_hcp.io.images.files import read_file
from gpu_hcp.io.images.hashes import content_hash_of
from gpu_hcp.io.labels.matching import best_matches
from gpu_hcp.io.labels.remote import as_path
from gpu_hcp.io.store import ABSENT, Store
from gpu_hcp.search.catalogue import Catalogue


def rows_by_content(sources: Mapping[int, Source], catalogue: Catalogue) -> dict[int, int]:
    """By content, as a photo may have been edited or copied; or by path, if the file is away."""
    hashes, away = {}, {}
    for place, source in sources.items():
        if source.root is None or source.error is not None:
            continue
        try:
            hashes[place] = content_hash_of(source.content or read_file(source.location, source.member))
        except Exception:  # Decoding will meet it again, and name it.
            if "\0" not in source.name and source.stamp() == ABSENT:
                away[place] = source
    by_hash = catalogue.rows_with(set(hashes.values()))
    return {place: by_hash[each] for place, each in hashes.items() if each in by_hash} | _by_path(away, catalogue)


def rows_unread(sources: Sequence[Source], catalogue: Catalogue) -> dict[int, int]:
    """The same, with no file read that is where and as the index knows it."""
    files = {place: each for place, each in enumerate(sources) if each.root is not None and "\0" not in each.name}
    rows = _by_path(files, catalogue)
    stamps = columns_at(catalogue, ["stamp"], list(rows.values())).stamp.tolist() if rows else []
    same = {
        place: rows[place] for place, stamp in zip(rows, stamps, strict=True) if files[place].stamp() == tuple(stamp)
    }
    return same | rows_by_content({place: each for place, each in files.items() if place not in same}, catalogue)


def stored_for(sources: Sequence[Source], catalogue: Catalogue) -> tuple[np.ndarray, dict[str, Any]]:
    rows = {place: row for place, row in rows_unread(sources, catalogue).items() if catalogue.embedded[row]}
    stored = columns_at(catalogue, ["embedding", "code", "dimensions"], list(rows.values()))
    return np.array(list(rows), int), dict(stored.columns)


def sample_of(catalogue: Catalogue, count: int) -> dict[str, Any]:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(catalogue.embedded & catalogue.usable))[:count]
    return {"embedding": np.empty(0)} | dict(
        columns_at(catalogue, ["embedding", "code"], np.sort(rows).tolist()).columns
    )


def paths_like(names: Sequence[str], catalogue: Catalogue) -> list[Path | None]:
    """For each name, the one photo whose path ends most like it."""

    def stem(name: str) -> str:
        return name.replace("\\", "/").rpartition("/")[2].partition(".")[0]

    stems, scanned = set(map(stem, names)), catalogue.scan(PLACE, catalogue.embedded & catalogue.usable)
    images = [image for _, rows in scanned for image in rows.images() if stem(image) in stems]
    return [None if at is None else as_path(images[at]) for at in best_matches(names, images)]


def columns_at(catalogue: Catalogue, names: Sequence[str], numbers: Sequence[int]) -> Rows:
    """Columns of fixed width that all of those rows have, in their order. A damaged row is an error."""
    found: dict[str, np.ndarray] = {}
    for segment, rows, places in catalogue.snapshot.by_segment(np.array(numbers, int)):
        for name, values in segment.read(names, rows).columns.items():
            assert isinstance(values, np.ndarray)
            found.setdefault(name, np.zeros((len(numbers), *values.shape[1:]), values.dtype))[places] = values
    return Rows(found)


def _by_path(sources: Mapping[int, Source], catalogue: Catalogue) -> dict[int, int]:
    store = Store()
    names = {place: (each.name, store.real(each.location), each.location) for place, each in sources.items()}
    found = catalogue.rows_at({name for each in names.values() for name in each})
    return {place: found[name] for place, each in names.items() for name in each if name in found}
