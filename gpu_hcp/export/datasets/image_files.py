"""Writes a file for each exported photo, in worker processes, where a bad photo can fail only itself."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from gpu_hcp.core.errors import InputError
from gpu_hcp.decode.pixels import Size
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.export.datasets.conversion import readable_file
from gpu_hcp.export.datasets.new_folder import synced_file
from gpu_hcp.index.exported_photos import IndexedPhoto
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.readers.hashes import content_hash_of
from gpu_hcp.readers.problems import problem_of, problem_of_loss
from gpu_hcp.readers.sources import Source, Sources
from gpu_hcp.readers.worker_jobs import places_in, read_file
from gpu_hcp.workers import Job, WorkerContext, WorkerPool
from gpu_hcp_kernels.threads import thread_count

IMAGES = "images"
FILES_PER_FOLDER = 5000
_PHOTOS_PER_JOB = 32
_JOBS_PER_WORKER = 2


class ImageFile(NamedTuple):
    """A file that has been written."""

    name: str
    """Its path below the export's folder."""
    size: Size
    """Its upright width and height, which are less than the photo's if it was scaled down."""
    is_converted: bool


class _Task(NamedTuple):
    """What a worker needs to write one photo. ``stem`` is the file's ``name`` without its extension."""

    source: Source
    content_hash: str | None
    size: Size
    stem: str


def write_images(
    photos: Iterable[IndexedPhoto],
    folder: Path,
    listings: Listings,
    for_browser: bool,
    fail: Callable[[str, str], None],
) -> Iterator[tuple[IndexedPhoto, ImageFile]]:
    """Write the photos below ``folder``, and yield each with its file, in order.

    ``fail`` is called with the name of each photo that cannot be read, and the reason. Raises OSError if a file cannot
    be written.
    """
    tasks = _tasks(photos, listings, fail)
    pending: deque[tuple[tuple[IndexedPhoto, ...], Job]] = deque()
    with closing(WorkerPool(thread_count())) as pool:
        while True:
            while len(pending) < _JOBS_PER_WORKER * thread_count() and (part := list(islice(tasks, _PHOTOS_PER_JOB))):
                job_photos, job_tasks = zip(*part, strict=True)
                pending.append((job_photos, pool.submit(_write_files, folder, job_tasks, for_browser)))
            if not pending:
                return
            job_photos, job = pending.popleft()
            for photo, result in zip(job_photos, pool.result(job), strict=True):
                if isinstance(result, Problem):
                    fail(photo.image, result.reason)
                else:
                    yield photo, result


def _tasks(
    photos: Iterable[IndexedPhoto], listings: Listings, fail: Callable[[str, str], None]
) -> Iterator[tuple[IndexedPhoto, _Task]]:
    for number, photo in enumerate(photos):
        if photo.root is None or photo.size is None:
            fail(photo.image, "the row has no file")
            continue
        try:
            source = Source.of_file(photo.image, listings)
        except InputError as error:
            fail(photo.image, str(error))
            continue
        # No part of the photo's own name is used: loaders take a word such as "test" in it for the name of a split.
        stem = f"{IMAGES}/{number // FILES_PER_FOLDER:03}/{xxh3_128_hexdigest(os.fsencode(photo.image))}"
        yield photo, _Task(source, photo.content_hash, photo.size, stem)


def _write_files(
    worker: WorkerContext, folder: Path, tasks: tuple[_Task, ...], for_browser: bool
) -> list[ImageFile | Problem]:
    """Read, check and write some photos in a worker. A photo that killed an earlier worker is not tried again."""
    results: list[ImageFile | Problem] = []
    places = places_in(Sources(task.source for task in tasks), worker.owner)
    for number, (task, (path, member)) in enumerate(zip(tasks, places, strict=True)):
        if number in worker.losses:
            results.append(problem_of_loss(worker.losses[number], decoding=True))
            continue
        worker.mark[0] = number
        try:
            original = bytes(read_file(path or task.source.location, member))
            if content_hash_of(original).hex() != task.content_hash:
                raise InputError("it has changed since it was indexed. Run gpu-hcp index")
            with quietly:
                content, extension, size = readable_file(worker, original, task.size, for_browser)
        except Exception as error:  # Damaged files make the decoders raise errors of almost every type.
            results.append(problem_of(error, task.source.location))
            continue
        _write(folder / (task.stem + extension), content)
        results.append(ImageFile(task.stem + extension, size, content is not original))
    return results


def _write(path: Path, content: bytes) -> None:
    # The parents are not created, or a worker that outlives a failed export would bring its folder back.
    path.parent.parent.mkdir(exist_ok=True)
    path.parent.mkdir(exist_ok=True)
    with synced_file(path) as stream:
        stream.write(content)
