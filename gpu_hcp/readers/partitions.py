"""Splits a collection into parts that independent jobs can index."""

import os
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from gpu_hcp.core.errors import UsageError
from gpu_hcp.readers.containers import SEPARATOR
from gpu_hcp.readers.parquet import ROW_BITS, is_table
from gpu_hcp.readers.sources import Files, Run, Source, members_of, size_of
from gpu_hcp.readers.video import is_video

MAX_PARTS = 100_000


class Part(NamedTuple):
    """Part ``number`` out of ``of``, counted from 0.

    A photo is assigned by a hash of its path. Stored indexes rely on that hash, so it must not change.
    """

    number: int
    of: int

    @classmethod
    def given(cls, shard: str | tuple[int, int]) -> "Part":
        """Parse ``"3/16"`` or ``(3, 16)``. Raise UsageError if it is invalid."""
        with suppress(TypeError, ValueError):
            number, of = map(int, shard.split("/")) if isinstance(shard, str) else shard
            if isinstance(number, Integral) and isinstance(of, Integral) and 0 <= number < of <= MAX_PARTS:
                return cls(int(number), int(of))
        raise UsageError(
            f"{shard!r} is not part K of N, as in 0/16, where K runs from 0 to N - 1 and N is at most {MAX_PARTS:,}"
        )

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    def holds(self, path: str) -> bool:
        """Return whether a photo belongs to this part. ``path`` is relative to its root."""
        return xxh3_64_intdigest(os.fsencode(path)) % self.of == self.number

    def select(self, run: Run) -> Run | None:
        """Return this part's photos of a run, or None.

        An unlistable folder fails in every part, as each lacks its photos.
        """
        if isinstance(run, Source) and run.error is not None:
            return run
        members = members_of(run)
        if members and is_table(members.shard):
            # All rows of a row group go to one part, as they are read together.
            groups, positions = np.unique_inverse(members.offsets >> ROW_BITS)
            table = os.path.basename(members.shard)
            held = np.array([self.holds(f"{table}{SEPARATOR}{group}") for group in groups.tolist()])[positions]
        elif members and is_video(members.shard):
            held = np.full(size_of(run), self.holds_video(members.shard))
        elif isinstance(run, Files):
            held = np.array([self.holds(run.folder + name) for name in run.names])
        else:
            held = np.array([self.holds(run.path or "")])
        if not held.any():
            return None
        return run[np.flatnonzero(held)] if isinstance(run, Files) else run

    def holds_video(self, video: str) -> bool:
        """Return whether all of a video's shots belong to this part. Other parts need not look for them."""
        return self.holds(os.path.basename(video))
