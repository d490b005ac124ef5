"""Decides which of an index's photos a sidecar export visits, and remembers those that it must try again."""

import json
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path

import numpy as np

from gpu_hcp.collection import Index
from gpu_hcp.core.files import is_url
from gpu_hcp.core.store import Store
from gpu_hcp.export.sidecars.file import mentions_gpu_hcp
from gpu_hcp.export.sidecars.fingerprint import FINGERPRINT_BYTES, fingerprints_of
from gpu_hcp.export.sidecars.guesses import Guesses
from gpu_hcp.export.sidecars.hierarchy import ConceptPaths
from gpu_hcp.export.sidecars.retries import RetryList
from gpu_hcp.export.sidecars.writer import Job, Outcome, TaggedShot, TagUpdate, write_sidecars
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.exported_photos import IndexedPhoto
from gpu_hcp.index.schema import numbers_in
from gpu_hcp.model.model import Model
from gpu_hcp.model.tags import RULED_OUT
from gpu_hcp.readers import member_key
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.readers.video import is_video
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

    A video is one photo here. It has changed, or passes the filters, if any of its shots has or does.
    """

    def __init__(
        self, index: Index, folder: Path, top: int, confident: bool, since: int | None, filters: Filters
    ) -> None:
        self.without_file = 0
        """How many of the chosen rows have no file of their own, and so no sidecar."""
        self._index, self._folder, self._started = index, folder, time.time_ns()
        self._query = Query.of(**filters)
        self._filter_key = json.dumps(filters | {"under": [os.path.abspath(root) for root in self._query.under]})
        self._rows, self._shot_counts = index.ask(partial(_read_rows, self._query))
        self._photos = partial(index.annotations, top, confident=confident, under=self._query.under)
        self._guesses = Guesses(index.model)
        self._changed = None
        if since is not None:
            # A removed shot changes its video's tags. A removed photo is never visited.
            self._changed = {hash(_file_of(photo.image)) for photo in self._photos(since=since)}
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
            if image not in self._retried and not (visited_all and not self._holds(image))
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
        moved = {content for image, content in earlier.photos.items() if not self._holds(image)}
        touched_after = earlier.last_exports.get(self._filter_key, 0) - _CLOCK_MARGIN_NS
        for image, photos in self._files(on_row):
            is_waiting = image in earlier.photos or any(photo.content_hash in moved for photo in photos)
            is_due = changed is None or is_waiting or hash(image) in changed
            has_file = _has_file(photos[0])
            if not (is_due or (has_file and self._was_touched(image, touched_after))):
                continue
            rows = [(photo, row) for photo in photos if (row := self._row_of(photo.image)) is not None]
            if not rows:
                continue
            if is_shot := has_file and photos[0].start is not None:
                # Until they are pruned, the shots of a video's earlier versions are in the index too.
                stamp = Store.stamp(image)
                rows = [(photo, row) for photo, row in rows if tuple(row["stamp"].tolist()) == stamp] or rows
            if not is_due:
                update = TagUpdate.KEEP
            elif any(row["passes"] for _, row in rows):
                update = TagUpdate.REPLACE
            else:
                update = TagUpdate.REMOVE_STALE
            if not has_file:
                if update is TagUpdate.REPLACE:
                    self.without_file += 1
            elif update is TagUpdate.REPLACE or self._sidecars_of(image):
                jobs = [(photo, _job(photo, row, update, self._guesses)) for photo, row in rows]
                yield _video_job(image, jobs) if is_shot else jobs[0][1]

    def _files(self, on_row: Callable[[], object]) -> Iterator[tuple[str, list[IndexedPhoto]]]:
        """Yield each photo's path with its row, and each video's with all of its rows, wherever those lie."""
        videos: dict[str, list[IndexedPhoto]] = {}
        for photo in self._photos():
            on_row()
            if (image := _file_of(photo.image)) == photo.image or photo.start is None:
                yield photo.image, [photo]
                continue
            videos.setdefault(image, []).append(photo)
            if len(videos[image]) == self._shot_counts[image]:
                yield image, videos.pop(image)
        yield from videos.items()

    def _holds(self, image: str) -> bool:
        """Tell whether the index holds a photo, or a shot of a video."""
        return image in self._shot_counts or self._row_of(image) is not None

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
        images = (_file_of(photo.image) for photo in self._photos() if _has_file(photo))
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


def _video_job(video: str, jobs: list[tuple[IndexedPhoto, Job]]) -> Job:
    """Join the jobs of a video's shots. The longest shot stands for the video, with its hash and its fingerprint."""
    shots = [TaggedShot(shot.start or 0, shot.end or 0, job.concepts, job.fingerprint or b"") for shot, job in jobs]
    _, longest = max(zip(shots, (job for _, job in jobs), strict=True), key=lambda pair: pair[0].end - pair[0].start)
    shots.sort()
    return longest._replace(
        image=video,
        concepts=list(dict.fromkeys(concept for shot in shots for concept in shot.concepts)),
        confirmed=[concept for _, job in jobs for concept in job.confirmed],
        shots=shots,
    )


def _file_of(image: str) -> str:
    """Return the video of a shot, and any other photo's own name."""
    parts = split_member_path(image)
    return parts[0] if parts and is_video(parts[0]) and parts[1].startswith("t=") else image


def _has_file(photo: IndexedPhoto) -> bool:
    """Tell whether a row is a local photo or a local video's shot, as opposed to a URL or a row in a container."""
    return photo.root is not None and not is_url(photo.image) and member_key(photo.path) is None


def _read_rows(query: Query, catalogue: Catalogue, model: Model) -> tuple[tuple[np.ndarray, np.ndarray], Counter[str]]:
    """Return the sorted hashes of all rows' paths with a ``_ROW`` for each, and the number of each video's shots."""
    passes = select(query, catalogue, model).allowed
    with_yes = [row for row, answers in catalogue.answered_rows().items() if any(answer.yes for answer in answers)]
    parts, shot_counts = [np.empty(0, _ROW)], Counter[str]()
    for numbers, rows in catalogue.scan([*PLACE, "stamp", "sketch", "span"], catalogue.usable):
        part = np.zeros(len(numbers), _ROW)
        part["key"], part["stamp"], part["passes"] = list(map(hash, rows.images())), rows.stamp, passes[numbers]
        part["has_yes"] = np.isin(numbers, with_yes)
        if "sketch" in rows:
            part["fingerprint"] = fingerprints_of(rows.sketch)
        if "span" in rows:
            shot_counts.update(map(_file_of, compress(rows.images(), ~np.isnan(numbers_in(rows, "span", 0)))))
        parts.append(part)
    table = np.concatenate(parts)
    table = table[np.argsort(table["key"])]
    return (table["key"].copy(), table), shot_counts


def _sidecars_by_stem(folder: str) -> dict[str, list[str]]:
    """Return the paths of a folder's sidecars, by their names without ``.xmp``."""
    found: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            stem, _, extension = name.rpartition(".")
            if extension.lower() == "xmp":
                found.setdefault(stem, []).append(os.path.join(folder, name))
    return found
