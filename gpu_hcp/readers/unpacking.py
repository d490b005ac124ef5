"""Reads the rows of tables for the data loader, so that each row group is fetched and decompressed only once.

A row cannot be read without those before it in its row group. So one worker streams each row group, and writes a
batch's images to a file in memory, from which any worker can then decode them. Paths and URLs are passed on instead.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from gpu_hcp.core.system import anonymous_file, path_of_descriptor
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.containers import Members
from gpu_hcp.readers.parquet import ROW_BITS, is_table
from gpu_hcp.readers.plain_files import check_size
from gpu_hcp.readers.problems import problem_of
from gpu_hcp.readers.remote_prefetch import Unpacked
from gpu_hcp.readers.sources import Sources, members_of
from gpu_hcp.workers import Job, WorkerContext, WorkerPool

Redirect = Unpacked | str | Problem
"""Where a row's image is now: in a file in memory, or at a path or URL. Or why it has none."""


class _Rows(NamedTuple):
    """Some rows of one table, with their positions in the batch."""

    members: Members
    positions: list[int]


class MemoryFiles:
    """The loader's files in memory. They are reused, as writing to new pages takes twice as long."""

    def __init__(self) -> None:
        self._all: list[int] = []
        self.free: list[int] = []

    def take(self) -> int:
        """Return the descriptor of a file that is not in use. Raises OSError."""
        if not self.free:
            self._all.append(anonymous_file())
            self.free.append(self._all[-1])
        return self.free.pop()

    def close(self) -> None:
        """Close all files. No worker may still be writing, as a descriptor's number can then go to any other file."""
        while self._all:
            os.close(self._all.pop())


class Unpacking:
    """The unpacking of one batch. It is false if the batch has no rows of tables. Release it once they are decoded."""

    def __init__(self, pool: WorkerPool, workers: int, files: MemoryFiles, sources: Sources) -> None:
        self._pool, self._files, self._descriptors, self._jobs = pool, files, list[int](), list[Job]()
        by_worker: dict[int, list[_Rows]] = {}
        for run, start in zip(sources.runs, sources.starts, strict=False):
            if (members := members_of(run)) and is_table(members.shard):
                # A row group that spans batches always goes to the same worker, which goes on where it stopped.
                first = xxh3_64_intdigest(os.fsencode(members.shard)) % workers
                owners = (first + (members.offsets >> ROW_BITS)) % workers
                for owner in np.unique(owners).tolist():
                    rows = np.flatnonzero(owners == owner)
                    by_worker.setdefault(owner, []).append(_Rows(members.some(rows), (start + rows).tolist()))
        for owner, parts in by_worker.items():
            with suppress(OSError):  # Rows that are not unpacked are read by the workers that decode them.
                self._descriptors.append(descriptor := files.take())
                self._jobs.append(pool.submit(_unpack, parts, descriptor, worker=owner))

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def result(self) -> dict[int, Redirect]:
        """Wait for the workers, and return where the images are, by their positions in the batch."""
        return {position: redirect for job in self._jobs for position, redirect in self._pool.result(job).items()}

    def release(self) -> None:
        self._files.free += self._descriptors


def _unpack(worker: WorkerContext, parts: Sequence[_Rows], descriptor: int) -> dict[int, Redirect]:
    """Write the rows' images to the owner's file ``descriptor``.

    After a crash nothing is unpacked, so that the workers that decode the rows find out which row causes it.
    """
    from gpu_hcp.readers.parquet.cells import image_at

    redirects: dict[int, Redirect] = {}
    if worker.losses:
        return redirects
    path, end = path_of_descriptor(worker.owner, descriptor), 0
    with suppress(OSError), open(path, "r+b", buffering=0) as file:
        for members, positions in parts:
            for position, offset, detail in zip(
                positions, members.offsets.tolist(), members.details.tolist(), strict=True
            ):
                worker.mark[0] = position
                try:
                    image = image_at(members.shard, members.shard_version, offset, detail)
                    check_size(len(image))
                except Exception as error:  # Damaged files make libraries raise errors of almost every type.
                    redirects[position] = problem_of(error)
                    continue
                if isinstance(image, str):
                    redirects[position] = image
                    continue
                if file.write(image) != len(image):
                    return redirects
                redirects[position], end = Unpacked(path, end, len(image)), end + len(image)
    return redirects
