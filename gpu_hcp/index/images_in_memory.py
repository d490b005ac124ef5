"""Indexes images that have no file, each under a key that the user gives. Nothing ever prunes their rows."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from gpu_hcp.core.errors import InputError, StorageError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import NO_FILE, Store
from gpu_hcp.index.answer_tracking import AnswerTracker
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.batches import Previous
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.executor import Executor
from gpu_hcp.index.external_scores import check_row_name
from gpu_hcp.index.path_index import UNKNOWN, PathIndex
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.index.update import Update
from gpu_hcp.index.writer import Change, Writer
from gpu_hcp.readers import Batch, Failure, Source, Sources
from gpu_hcp.readers.hashes import HASH_BYTES
from gpu_hcp.readers.in_memory import content_hash_in_memory, source_of

_IMAGES_AT_ONCE = 64


def update_images(
    images: Mapping[str, Any],
    snapshot: Snapshot,
    answers: Sequence[Answer],
    make_executor: Callable[[], Executor] | None,
    progress: bool,
) -> Update:
    """Give each new or changed image a row. With no ``make_executor``, only count them. The caller holds the lock.

    An image that cannot be read is reported but not recorded, and any earlier row of its key stays.
    """
    started, result = time.monotonic(), Update(found=len(images), found_any=bool(images), dry_run=not make_executor)
    for key in images:
        check_row_name(key)
    tracker = AnswerTracker(answers, snapshot)
    path_index, writer = PathIndex(snapshot, Store()), Writer(snapshot, tracker)
    if len(snapshot.lost()):
        raise StorageError(snapshot.problems()[-1])
    with progress_bar("indexing", len(images), progress) as bar:

        def tasks() -> Iterator[Batch]:
            items = iter(images.items())
            while block := list(islice(items, _IMAGES_AT_ONCE)):
                new = _new_and_changed(block, path_index)
                result.unchanged += len(block) - len(new)
                bar.update(len(block) - len(new))
                if len(new):
                    yield new

        if make_executor is None:
            result.indexed = sum(map(len, tasks()))
        else:
            executor = make_executor()
            with writer.committing(), closing(executor.run(tasks(), None)) as finished:
                for batch, new_rows in finished:
                    hashes = Rows({"content_hash": batch.given_hash})
                    photos = [rows | hashes for rows in new_rows if isinstance(rows, Rows) and "score" in rows]
                    writer.change(Change(photos, batch.old_row[batch.old_row != UNKNOWN]))
                    result.indexed, result.device = result.indexed + len(batch), executor.device
                    result.failures += map(Failure._make, batch.failures())
                    bar.update(batch.input_count)
            writer.compact()
    result.warnings = tracker.warnings()
    result.failed = result.new_failed = len(result.failures)
    result.generation, result.seconds = writer.manifest.public_generation, round(time.monotonic() - started, 3)
    return result


def _new_and_changed(items: list[tuple[str, Any]], path_index: PathIndex) -> Batch:
    """Return a batch of those images whose keys have no row with the same content."""
    sources = [_source(key, image) for key, image in items]
    hashes = np.frombuffer(b"".join(map(content_hash_in_memory, sources)), np.uint8).reshape(-1, HASH_BYTES)
    old = path_index.look_up_rows(Rows.at([None] * len(items), [key for key, _ in items]))
    if len(taken := np.flatnonzero((old != UNKNOWN) & (path_index.stamps[old, 0] != NO_FILE.size))):
        raise InputError(f"the key {items[taken[0]][0]!r} is the path of a file in the index. Give another key")
    is_same, known = np.zeros(len(items), bool), np.flatnonzero(old != UNKNOWN)
    for segment, rows, places in path_index.snapshot.by_segment(old[known]):
        if "content_hash" in (stored := segment.read(["content_hash"], rows)):
            is_same[known[places]] = (stored.content_hash == hashes[known[places]]).all(1)
    columns = {"stamp": np.tile(NO_FILE, (len(items), 1)), "old_row": old, "given_hash": hashes}
    batch = Batch(Sources(sources), columns | {"previous": np.full(len(items), Previous.NOTHING)})
    return batch[~(is_same & hashes.any(1))]


def _source(key: str, image: Any) -> Source:
    if isinstance(image, str) or hasattr(image, "__fspath__"):
        raise InputError(f"the image of {key!r} is a path. Give its bytes, or index the files as a list of paths")
    source = source_of(image, key)
    source.path = key
    return source
