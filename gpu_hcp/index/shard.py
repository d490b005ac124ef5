"""Rows, and their column-wise form in an immutable HDF5 shard."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_hcp.index.folder import fetch, store
from gpu_hcp.index.manifest import ShardEntry
from gpu_hcp.io import storage
from gpu_hcp.io.images.photo import HASH_BYTES
from gpu_hcp.io.storage import Tree
from gpu_hcp.model.annotation import ScoredBatch

KEPT_SCORES = 16


class Stamp(NamedTuple):
    """What ``stat`` said about a file before it was read. A file with the same stamp is not read again."""

    size: int
    mtime_ns: int


ABSENT, UNREADABLE, NO_FILE = Stamp(-1, 0), Stamp(-2, 0), Stamp(-3, 0)


class Content(NamedTuple):
    """What depends on a photo's bytes alone, and so follows it when it moves. Scores are best first."""

    content_hash: bytes
    concepts: np.ndarray
    scores: np.ndarray
    embedding: np.ndarray | None = None
    code: np.ndarray | None = None
    size: Sequence[int] = (0, 0)
    """Width and height, which are kept with a code."""


class Row(NamedTuple):
    """``outcome`` is the photo's content, or the reason why it has none."""

    root: str | None
    path: bytes
    stamp: Stamp
    outcome: Content | str


class Failure(NamedTuple):
    image: str
    reason: str


class Place(NamedTuple):
    """``image`` is absolute: ``path`` joined to ``root``. A row that was added by name has no root or hash."""

    image: str
    root: str | None
    path: str
    content_hash: str | None


def prefix_of(root: str | None) -> str:
    """What stands before a row's relative path in its absolute one."""
    return "" if root is None else os.path.join(root, "")


def sparse_scores(batch: ScoredBatch, thresholds: np.ndarray) -> Tree:
    """A shard's columns with each row's 16 best scores, and every other one that reaches its threshold [V]."""
    ranked = np.take_along_axis(batch.scores, batch.ranking, axis=1)
    kept = ranked >= thresholds[batch.ranking]
    kept[:, :KEPT_SCORES] = True
    return {
        "score_count": kept.sum(axis=1).astype(np.uint32),
        "concept": batch.ranking[kept].astype(np.min_scalar_type(len(thresholds) - 1)),
        "score": ranked[kept],
    }


def contents_of(batch: ScoredBatch, hashes: Sequence[bytes], thresholds: np.ndarray) -> Iterator[Content]:
    sparse = sparse_scores(batch, thresholds)
    ends = sparse["score_count"].cumsum().tolist()
    sizes = [photo.size for photo in batch.photos if photo.error is None]
    for row, (start, end) in enumerate(pairwise([0, *ends])):
        embedding = None if batch.embeddings is None else batch.embeddings[row]
        regions = () if batch.codes is None else (batch.codes[row], sizes[row])
        yield Content(hashes[row], sparse["concept"][start:end], sparse["score"][start:end], embedding, *regions)


def write_shard(folder: Path, rows: Sequence[Row]) -> ShardEntry:
    """Needs no lock: the shard has no effect until a manifest holds the entry that is returned.

    Either all its photos have an embedding, or none has; and likewise a code.
    """
    rows = sorted(rows, key=lambda row: isinstance(row.outcome, str))
    contents = [row.outcome for row in rows if isinstance(row.outcome, Content)]
    reasons = [row.outcome for row in rows if isinstance(row.outcome, str)]
    roots = {root: number for number, root in enumerate(dict.fromkeys(row.root for row in rows))}
    hashes = np.frombuffer(b"".join(content.content_hash for content in contents), np.uint8)
    columns = {
        "root": np.array([roots[row.root] for row in rows], np.uint32),
        "path": np.frombuffer(b"".join(row.path + b"\0" for row in rows), np.uint8),
        "size": np.array([row.stamp.size for row in rows], np.int64),
        "mtime_ns": np.array([row.stamp.mtime_ns for row in rows], np.int64),
        "content_hash": hashes.reshape(len(contents), HASH_BYTES),
        "score_count": np.array([len(content.scores) for content in contents], np.uint32),
        "concept": np.concatenate([np.empty(0, np.uint8), *(content.concepts for content in contents)]),
        "score": np.concatenate([np.empty(0, np.float32), *(content.scores for content in contents)]),
        "reasons": reasons,
    }
    file = store(folder, "shard", storage.encode(columns))
    entry = ShardEntry(file, len(contents), len(reasons), tuple(roots))
    if not contents or contents[0].embedding is None:
        return entry
    embeddings = np.array([content.embedding for content in contents], np.float16)
    entry = replace(entry, embeddings=store(folder, "embeddings", storage.encode({"embedding": embeddings})))
    if contents[0].code is None:
        return entry
    regions = {
        "code": np.array([content.code for content in contents]),
        "dimensions": np.array([content.size for content in contents], np.uint32),
    }
    return replace(entry, regions=store(folder, "regions", storage.encode(regions)))


def read_embeddings(folder: Path, entry: ShardEntry, checked: bool = True) -> np.ndarray:
    """float16 [images, d], dead rows included."""
    assert entry.embeddings is not None
    return storage.decode(fetch(folder, entry.embeddings, checked))["embedding"]


class Shard:
    """A shard in memory, checked against its checksum. Rows are numbered as in its manifest entry."""

    def __init__(self, folder: Path, entry: ShardEntry) -> None:
        self.folder, self.entry = folder, entry
        self.columns = storage.decode(fetch(folder, entry.file))
        self.live = np.delete(np.arange(entry.rows), list(entry.dead))
        self.live_images = self.live[self.live < entry.images]
        self._starts = np.append(0, self.columns["score_count"].cumsum(dtype=np.int64))

    @cached_property
    def _embeddings(self) -> np.ndarray:
        return read_embeddings(self.folder, self.entry)

    @cached_property
    def regions(self) -> Tree:
        """``code`` uint8 [images, bytes] and ``dimensions`` uint32 [images, 2]."""
        assert self.entry.regions is not None
        return storage.decode(fetch(self.folder, self.entry.regions))

    @cached_property
    def _path_starts(self) -> np.ndarray:
        return np.append(0, np.flatnonzero(self.columns["path"] == 0) + 1)

    def roots(self, rows: np.ndarray) -> list[str | None]:
        return [self.entry.roots[number] for number in self.columns["root"][rows].tolist()]

    def paths(self, rows: np.ndarray) -> list[str]:
        text = self.columns["path"]
        if 8 * len(rows) > self.entry.rows:
            paths = os.fsdecode(text.tobytes()).split("\0")
            return [paths[row] for row in rows.tolist()]
        spans = zip(self._path_starts[rows], self._path_starts[rows + 1] - 1, strict=True)
        return [os.fsdecode(text[start:end].tobytes()) for start, end in spans]

    def images(self, rows: np.ndarray, prefix: Callable[[str | None], str] = prefix_of) -> list[str]:
        """Absolute paths; a row with no root is known by its name alone."""
        prefixes = list(map(prefix, self.entry.roots))
        places = zip(self.columns["root"][rows].tolist(), self.paths(rows), strict=True)
        return [prefixes[root] + path for root, path in places]

    def places(self, rows: np.ndarray) -> Iterator[Place]:
        hashes = self.columns["content_hash"][rows]
        for root, path, content_hash in zip(self.roots(rows), self.paths(rows), hashes, strict=True):
            yield Place(prefix_of(root) + path, root, path, root and content_hash.tobytes().hex())

    def content_hash(self, row: int) -> bytes:
        return self.columns["content_hash"][row].tobytes()

    def content(self, row: int) -> Content:
        """A copy, which does not keep the shard in memory."""
        span = self.stored(row)
        concepts, scores = self.columns["concept"][span].copy(), self.columns["score"][span].copy()
        embedding = None if self.entry.embeddings is None else self._embeddings[row].copy()
        regions = [self.regions[name][row].copy() for name in ("code", "dimensions")] if self.entry.regions else []
        return Content(self.content_hash(row), concepts, scores, embedding, *regions)

    def live_rows(self) -> Iterator[Row]:
        return self._rows(self.live)

    def failed_rows(self) -> Iterator[Row]:
        return self._rows(self.live[self.live >= self.entry.images])

    def _rows(self, rows: np.ndarray) -> Iterator[Row]:
        images = self.entry.images
        stamps = map(Stamp, self.columns["size"][rows].tolist(), self.columns["mtime_ns"][rows].tolist())
        outcomes = (self.content(r) if r < images else self.columns["reasons"][r - images] for r in rows.tolist())
        return map(Row, self.roots(rows), map(os.fsencode, self.paths(rows)), stamps, outcomes)

    def best(self, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Concepts and scores, each [rows, count]. ``count`` is at most 16 and the model's concepts."""
        places = self.best_entries(rows, count)
        return self.columns["concept"][places], self.columns["score"][places]

    def best_entries(self, rows: np.ndarray, count: int) -> np.ndarray:
        return self._starts[rows, None] + np.arange(count)

    def stored(self, row: int) -> slice:
        """The row's part of the columns ``concept`` and ``score``."""
        return slice(self._starts[row], self._starts[row + 1])

    def scores_for(self, concept: int) -> np.ndarray:
        """float32 [images]; -1 where the score is not stored."""
        entries = np.flatnonzero(self.columns["concept"] == concept)
        scores = np.full(self.entry.images, -1, np.float32)
        scores[np.searchsorted(self._starts, entries, side="right") - 1] = self.columns["score"][entries]
        return scores

    def failures(self) -> list[Failure]:
        rows = self.live[self.live >= self.entry.images]
        reasons = [self.columns["reasons"][row] for row in rows - self.entry.images]
        return list(map(Failure, self.images(rows), reasons))
