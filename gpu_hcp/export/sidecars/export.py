"""Decides which of an index's photos a sidecar export visits, and remembers those that it must try again."""

import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from gpu_hcp.collection import Index
from gpu_hcp.core.files import is_url
from gpu_hcp.export.sidecars.file import mentions_gpu_hcp
from gpu_hcp.export.sidecars.fingerprint import FINGERPRINT_BYTES, fingerprints_of
from gpu_hcp.export.sidecars.guesses import Guesses
from gpu_hcp.export.sidecars.hierarchy import ConceptPaths
from gpu_hcp.export.sidecars.retries import RetryList
from gpu_hcp.export.sidecars.writer import Job, Outcome, TagUpdate, write_sidecars
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.exported_photos import IndexedPhoto
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import RULED_OUT
from gpu_hcp.readers import member_key
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Filters, Query

_CLOCK_MARGIN_NS = 3600 * 10**9
"""The allowance for a file server's clock being behind this machine's."""
_CACHED_FOLDERS = 64
_ROW = np.dtype(
    [
        ("key", np.int64),
        ("stamp", np.int64, 2),
        ("fingerprint", np.uint8, FINGERPRINT_BYTES),
        ("passes", bool),
        ("has_yes", bool),
    ]
)
"""What the export needs of each index row.

``key`` is the hash of its path, ``passes`` says that it passes the filters, and ``has_yes`` that the user confirmed a
concept for it. A row with no sketch has a fingerprint of zeros.
"""


class SidecarExport:
    """One run of ``export --xmp`` on the index in ``folder``.

    The photos that pass the ``filters`` get their tags. With ``since``, only those do that changed after that
    generation or are waiting for a retry. Other photos get no new tag or sidecar, but the sidecars that earlier exports
    wrote for them are kept up to date. Photos outside the folders of the filter ``under`` are not visited.
    """

    def __init__(
        self, index: Index, folder: Path, top: int, confident: bool, since: int | None, filters: Filters
    ) -> None:
        self.without_file = 0
        """How many of the chosen rows have no file of their own, and so no sidecar."""
        self._index, self._folder, self._started = index, folder, time.time_ns()
        self._query = Query.of(**filters)
        self._filter_key = json.dumps(filters | {"under": [os.path.abspath(root) for root in self._query.under]})
        self._rows = index.ask(partial(_read_rows, self._query))
        self._photos = partial(index.annotations, top, confident=confident, under=self._query.under)
        self._guesses = Guesses(index.model)
        self._changed = None
        if since is not None:
            self._changed = {hash(photo.image) for photo in self._photos(since=since) if photo.change != "removed"}
        self._sidecars_by_stem = lru_cache(_CACHED_FOLDERS)(_sidecars_by_stem)
        # If there are exported sidecars but no retry list, it was deleted, or their release did not keep one.
        self._earlier = RetryList.read(folder) or RetryList(incomplete=self._finds_earlier_export())
        self._retried: set[str] = set()
        self.to_retry: dict[str, str | None] = {}
        """The photos that have failed or been skipped in this run, with their content hashes."""

    def run(self, naming: str, dry_run: bool, on_row: Callable[[], object]) -> Iterator[Outcome]:
        """Yield the outcome of each chosen photo, and of any other whose sidecar changed or failed."""
        waiting: deque[Job] = deque()

        def jobs() -> Iterator[Job]:
            for job in self._jobs(on_row):
                waiting.append(job)
                yield job

        paths = ConceptPaths(self._index.model.record, self._index.spellings())
        for outcome in write_sidecars(jobs(), naming, dry_run, paths):
            job = waiting.popleft()
            if outcome.status in ("failed", "skipped"):
                self.to_retry[job.image] = job.content_hash
            elif job.update is TagUpdate.REPLACE and job.image in self._earlier.photos:
                self._retried.add(job.image)
            if outcome.status != "unchanged" or job.update is TagUpdate.REPLACE:
                yield outcome

    def save_retries(self) -> None:
        """Store what the next export must try again, once ``run`` has ended. Raises StorageError."""
        # The list is read again, since an export with other filters may have finished meanwhile.
        latest = RetryList.read(self._folder) or self._earlier
        visited_all = not (self._query.under or self._index.damage)
        latest.photos = self.to_retry | {
            image: content_hash
            for image, content_hash in latest.photos.items()
            if image not in self._retried and not (visited_all and self._row_of(image) is None)
        }
        if visited_all and not self._query:
            latest.incomplete = latest.incomplete and not self._earlier.incomplete
        latest.last_exports[self._filter_key] = self._started
        latest.write(self._folder)

    def _jobs(self, on_row: Callable[[], object]) -> Iterator[Job]:
        """Yield a job for each photo whose sidecars may need to change, and call ``on_row`` for every row."""
        earlier, changed = self._earlier, self._changed
        if earlier.incomplete and self._filter_key not in earlier.last_exports:
            changed = None
        moved = {content for image, content in earlier.photos.items() if self._row_of(image) is None}
        touched_after = earlier.last_exports.get(self._filter_key, 0) - _CLOCK_MARGIN_NS
        for photo in self._photos():
            on_row()
            is_waiting = photo.image in earlier.photos or photo.content_hash in moved
            is_due = changed is None or is_waiting or hash(photo.image) in changed
            has_file = _has_file(photo)
            if not (is_due or (has_file and self._was_touched(photo.image, touched_after))):
                continue
            if (row := self._row_of(photo.image)) is None:
                continue
            if not is_due:
                update = TagUpdate.KEEP
            elif row["passes"]:
                update = TagUpdate.REPLACE
            else:
                update = TagUpdate.REMOVE_STALE
            if not has_file:
                if update is TagUpdate.REPLACE:
                    self.without_file += 1
            elif update is TagUpdate.REPLACE or self._sidecars_of(photo.image):
                yield _job(photo, row, update, self._guesses)

    def _row_of(self, image: str) -> np.void | None:
        """Return a photo's ``_ROW``, or None if the index does not hold it."""
        keys, rows = self._rows
        position = keys.searchsorted(hash(image))
        return rows[position] if position < len(keys) and keys[position] == hash(image) else None

    def _was_touched(self, image: str, after: int) -> bool:
        """Tell whether a photo that has sidecars, or one of those, has changed since ``after``, in nanoseconds.

        This detects what the index does not: an edited sidecar, and a photo's new mode or owner.
        """
        if sidecars := self._sidecars_of(image):
            with suppress(OSError):
                return any(os.stat(path).st_ctime_ns >= after for path in (image, *sidecars))
        return False

    def _finds_earlier_export(self) -> bool:
        """Tell whether any photo has a sidecar that an export may have written."""
        images = (photo.image for photo in self._photos() if _has_file(photo))
        return any(mentions_gpu_hcp(Path(sidecar)) for image in images for sidecar in self._sidecars_of(image))

    def _sidecars_of(self, image: str) -> list[str]:
        """Return the sidecars whose names fit the photo.

        This runs for every row, so it avoids the slower ``Namesakes``.
        """
        folder, name = os.path.split(image)
        listed = self._sidecars_by_stem(folder)
        return listed.get(name, []) + listed.get(name.rpartition(".")[0], [])


def _job(photo: IndexedPhoto, row: np.void, update: TagUpdate, guesses: Guesses) -> Job:
    # A yes answer gives a score of exactly 1 to its concept and to the broader ones.
    confirmed = [tag.concept for tag in photo.tags if row["has_yes"] and tag.score == 1.0]
    tags = [tag.concept for tag in photo.tags if tag.score > RULED_OUT]
    left_out = guesses.to_leave_out(tags).difference(confirmed)
    return Job(
        photo.image,
        [tag for tag in tags if tag not in left_out],
        update,
        confirmed=confirmed,
        content_hash=photo.content_hash,
        stamp=tuple(row["stamp"].tolist()),
        fingerprint=row["fingerprint"].tobytes() if row["fingerprint"].any() else None,
    )


def _has_file(photo: IndexedPhoto) -> bool:
    """Tell whether a photo is a local file of its own, as opposed to a URL or a tar member."""
    return photo.root is not None and not is_url(photo.image) and member_key(photo.path) is None


def _read_rows(query: Query, catalogue: Catalogue, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hashes of all rows' paths, and in that order a ``_ROW`` for each."""
    passes = select(query, catalogue, model).allowed
    with_yes = [row for row, answers in catalogue.answered_rows().items() if any(answer.yes for answer in answers)]
    parts = [np.empty(0, _ROW)]
    for numbers, rows in catalogue.scan([*PLACE, "stamp", "sketch"], catalogue.usable):
        part = np.zeros(len(numbers), _ROW)
        part["key"], part["stamp"], part["passes"] = list(map(hash, rows.images())), rows.stamp, passes[numbers]
        part["has_yes"] = np.isin(numbers, with_yes)
        if "sketch" in rows:
            part["fingerprint"] = fingerprints_of(rows.sketch)
        parts.append(part)
    table = np.concatenate(parts)
    table = table[np.argsort(table["key"])]
    return table["key"].copy(), table


def _sidecars_by_stem(folder: str) -> dict[str, list[str]]:
    """Return the paths of a folder's sidecars, by their names without ``.xmp``."""
    found: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            stem, _, extension = name.rpartition(".")
            if extension.lower() == "xmp":
                found.setdefault(stem, []).append(os.path.join(folder, name))
    return found
