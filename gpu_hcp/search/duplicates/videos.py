"""Finds video files that may have equal bytes, and hashes them. No frame is decoded."""

import hashlib
import uuid
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.store import Stamp, Store
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.schema import RowFields
from gpu_hcp.readers.containers import SEPARATOR, reader_of
from gpu_hcp.readers.hashes import HASH_BYTES
from gpu_hcp.readers.problems import problem_of
from gpu_hcp.readers.sources import Source
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.companions import companion_entries
from gpu_hcp.search.duplicates.files import File, answer_entries, mark_other_names, warn
from gpu_hcp.search.duplicates.inspection import CHANGED, Indexed, Inspection, Status, storage_of
from gpu_hcp.search.duplicates.metadata import Exposure
from gpu_hcp.search.duplicates.options import DuplicateOptions

_OF_A_SHOT = "start", "end", "flags", *(name for analyzer in ANALYZERS for name in analyzer.fields)


class Video(NamedTuple):
    """An indexed video file."""

    image: str
    stamp: Stamp
    rows: list[int]
    """The rows of its shots."""
    keys: set[tuple[int, bytes]]
    """The file's size with each shot's content hash. Videos that share no key cannot have equal bytes."""


def videos_in(catalogue: Catalogue, is_shot: np.ndarray) -> list[Video]:
    """Return the videos that the rows in the mask ``is_shot`` are shots of."""
    videos: dict[str, Video] = {}
    for numbers, rows in catalogue.scan([*PLACE, "stamp", "content_hash"], is_shot & catalogue.usable):
        columns = numbers.tolist(), rows.images(), rows.stamp.tolist(), rows.content_hash
        for number, shot, stamp, digest in zip(*columns, strict=True):
            image = shot.rpartition(SEPARATOR)[0]
            video = videos.setdefault(image, Video(image, Stamp(*stamp), [], set()))
            video.rows.append(number)
            video.keys.add((stamp[0], digest.tobytes()))
    return list(videos.values())


def passing(videos: list[Video], allowed: np.ndarray) -> list[Video]:
    """Return the videos that have a shot among the ``allowed`` rows."""
    return [video for video in videos if allowed[video.rows].any()]


def sharing_a_key(videos: list[Video], others: list[Video]) -> list[Video]:
    """Return those of ``videos`` that share a key with one of ``others``, other than themselves."""
    holders = defaultdict(list)
    for other in others:
        for key in other.keys:
            holders[key].append(other)
    return [video for video in videos if any(other is not video for key in video.keys for other in holders[key])]


def read_videos(
    catalogue: Catalogue, chosen: list[Video], videos: list[Video], contents: dict[str, int], options: DuplicateOptions
) -> list[File]:
    """Return the files of those ``chosen`` among ``videos``. Warn about and skip those that are missing or changed.

    ``contents`` gives each content hash a number, and gains the new ones.
    """
    files, search, answered = [], uuid.uuid4().hex, catalogue.answered_rows()
    with progress_bar("checking videos", len(chosen), options.progress and bool(chosen), "video") as bar:
        for video in chosen:
            bar.update()
            try:
                digest, state = _inspect(video, search)
            except (OSError, InputError) as error:
                warn(video.image, problem_of(error).reason)
                continue
            rows = np.array([video.rows[0], *(row for row in video.rows if row in answered)])
            shots, entries = catalogue.describe(rows)[0], state.entries
            for shot, answers in zip(shots, catalogue.answers_at(rows) if len(rows) > 1 else (), strict=False):
                entries |= answer_entries({f"{concept} at {shot.start}": yes for concept, yes in answers.items()})
            facts, content = _whole(shots[0], video, digest), contents.setdefault(digest, len(contents))
            files.append(File(facts, Indexed(video.image, digest), content, state, entries, options))
    read = {file.image for file in files}
    mark_other_names(files, [video.image for video in sharing_a_key(videos, chosen) if video.image not in read])
    return files


def _whole(shot: RowFields, video: Video, digest: str) -> RowFields:
    """Return the fields of a video, from those of one of its shots."""
    path = shot.path.rpartition(SEPARATOR)[0]
    return replace(shot, image=video.image, path=path, content_hash=digest, **dict.fromkeys(_OF_A_SHOT))


def _inspect(video: Video, search: str) -> tuple[str, Inspection]:
    """Return a video's content hash, and what is known of its file. Raises an error if it has gone or changed.

    An index has no hash of the whole file, so its stamp must be the same.
    """
    status = Status.of(video.image)
    stream, stamp = reader_of(video.image).open(video.image)
    with stream:
        if stamp != video.stamp:
            raise InputError(CHANGED)
        digest = hashlib.sha256()
        while block := stream.read(1 << 20):
            digest.update(block)
    if Store.stamp(video.image) != stamp:
        raise InputError(CHANGED)
    source = Source.of_file(video.image)
    storage, obstacle = storage_of(source)
    entries = frozenset(companion_entries(source, set(), 1, search) if storage else ())
    state = Inspection(stamp.size, status, storage, obstacle, entries, Exposure(), 0, False)
    return digest.digest()[:HASH_BYTES].hex(), state
