"""Finds the rows that an index holds for given photos, and reads their columns."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from gpu_hcp.core.store import ABSENT, Store
from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.labels.matching import best_matches
from gpu_hcp.labels.remote import as_path
from gpu_hcp.readers import Finder, Source
from gpu_hcp.readers.hashes import NO_HASH, content_hash_of
from gpu_hcp.readers.in_memory import as_inputs, content_hash_in_memory
from gpu_hcp.readers.worker_jobs import read_file
from gpu_hcp.search.catalogue import Catalogue

_NO_FILE = "its row in the index has no file to read"


def sources_named(images: Any, snapshot: Snapshot) -> Iterator[Source]:
    """Yield the photos that a user names in a question to an index, which may hold those whose files are missing.

    The key of a row that has no file means that row, even if a file of the same name is at hand.
    """
    given = list(as_inputs(images))
    names, keys = {item for item in given if isinstance(item, str)}, set()
    for segment, _ in snapshot.of_kind(Kind.PHOTOS):
        if names and None in segment.entry.roots and len(intact := segment.intact_rows(PLACE)):
            rows = segment.read(PLACE, intact)
            keys |= names.intersection(compress(rows.path.texts(), (root is None for root in rows.row_roots())))
    inputs = [
        Source(item, path=item, error=_NO_FILE) if isinstance(item, str) and item in keys else item for item in given
    ]
    return iter(Finder(inputs, all_may_be_missing=True, listings=snapshot.listings))  # type: ignore[arg-type]


def rows_by_content(sources: Mapping[int, Source], catalogue: Catalogue) -> dict[int, int]:
    """Map the keys of ``sources`` to rows, for the photos that the index has.

    Photos are matched by content hash, as a file may have been edited or copied. A missing file is matched by path.
    """
    hashes, missing = {}, {}
    for key, source in sources.items():
        if source.error == _NO_FILE:
            missing[key] = source
        if source.error is not None:
            continue
        if source.root is None:
            hashes[key] = content_hash_in_memory(source)
            continue
        try:
            hashes[key] = content_hash_of(source.content or read_file(source.location, source.member))
        except Exception:  # Decoding will hit the same error, and report it.
            if "\0" not in source.name and source.stamp() == ABSENT:
                missing[key] = source
    by_hash = catalogue.rows_with(set(hashes.values()) - {NO_HASH})
    rows = {key: by_hash[digest] for key, digest in hashes.items() if digest in by_hash}
    return rows | _by_path(missing, catalogue)


def rows_by_stamp_or_content(sources: Sequence[Source], catalogue: Catalogue) -> dict[int, int]:
    """Map positions in ``sources`` to rows, like ``rows_by_content``, but without reading unchanged files.

    A file is unchanged if the index has its path, with the same size and version.
    """
    files = {key: source for key, source in enumerate(sources) if source.root is not None and "\0" not in source.name}
    rows = _by_path(files, catalogue)
    stamps = columns_at(catalogue, ["stamp"], list(rows.values())).stamp.tolist() if rows else []
    unchanged = {key: rows[key] for key, stamp in zip(rows, stamps, strict=True) if files[key].stamp() == tuple(stamp)}
    changed = {key: source for key, source in enumerate(sources) if key not in unchanged and "\0" not in source.name}
    return unchanged | rows_by_content(changed, catalogue)


def stored_for(sources: Sequence[Source], catalogue: Catalogue) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the positions of the sources that have a stored embedding, and those rows' columns for training."""
    rows = {key: row for key, row in rows_by_stamp_or_content(sources, catalogue).items() if catalogue.embedded[row]}
    stored = columns_at(catalogue, ["embedding", "code", "dimensions"], list(rows.values()))
    return np.array(list(rows), int), dict(stored.columns)


def sample_of(catalogue: Catalogue, count: int) -> dict[str, Any]:
    """Return the embeddings and any patch codes of up to ``count`` random rows. The sample is repeatable."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(catalogue.embedded & catalogue.usable))[:count]
    sample = columns_at(catalogue, ["embedding", "code"], np.sort(rows).tolist())
    return {"embedding": np.empty(0)} | dict(sample.columns)


def paths_like(names: Sequence[str], catalogue: Catalogue) -> list[Path | None]:
    """Return, for each name, the one indexed photo whose path ends most like it, or None."""

    def stem(name: str) -> str:
        return name.replace("\\", "/").rpartition("/")[2].partition(".")[0]

    stems, scanned = set(map(stem, names)), catalogue.scan(PLACE, catalogue.embedded & catalogue.usable)
    images = [image for _, rows in scanned for image in rows.images() if stem(image) in stems]
    return [None if match is None else as_path(images[match]) for match in best_matches(names, images)]


def columns_at(catalogue: Catalogue, names: Sequence[str], numbers: Sequence[int]) -> Rows:
    """Read fixed-width columns of the rows ``numbers``, in that order. A damaged row is an error.

    A column that only some of the rows have is zero in the others.
    """
    columns: dict[str, np.ndarray] = {}
    for segment, rows, positions in catalogue.snapshot.by_segment(np.array(numbers, int)):
        for name, values in segment.read(names, rows).columns.items():
            assert isinstance(values, np.ndarray)
            columns.setdefault(name, np.zeros((len(numbers), *values.shape[1:]), values.dtype))[positions] = values
    return Rows(columns)


def _by_path(sources: Mapping[int, Source], catalogue: Catalogue) -> dict[int, int]:
    """Map the keys of ``sources`` to the rows that have their paths, as given or with symbolic links resolved."""
    store = Store()
    names = {
        key: (source.name, store.real(source.location), source.location) if source.root else (source.name,)
        for key, source in sources.items()
    }
    row_of = catalogue.rows_at({name for spellings in names.values() for name in spellings})
    return {key: row_of[name] for key, spellings in names.items() for name in spellings if name in row_of}
