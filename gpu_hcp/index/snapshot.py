"""An index as one commit left it. Its rows are numbered through all segments in order, dead ones included."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.manifest import MANIFEST_NAME, Kind, Manifest, StoredFile
from gpu_hcp.index.recovery import latest_manifest
from gpu_hcp.index.segment import Segment
from gpu_hcp_kernels.threads import thread_count


class ReplacedError(StorageError):
    """A file is gone because a later commit has no use for it."""


class Snapshot:
    """``fault`` says what was wrong with the manifest, if this one had to be recovered."""

    def __init__(self, folder: Path, manifest: Manifest, fault: str | None = None) -> None:
        self.folder, self.manifest, self.fault = folder, manifest, fault
        self._number([Segment(folder, entry, partial(_refuse_replaced, folder)) for entry in manifest.segments])

    def _number(self, segments: list[Segment]) -> None:
        self.segments, self.starts = segments, np.cumsum([0, *(segment.entry.rows for segment in segments)])
        self.size = int(self.starts[-1])

    @classmethod
    def latest(cls, folder: Path) -> "Snapshot":
        return cls(folder, *latest_manifest(folder))

    @classmethod
    def unwritten(cls, folder: Path) -> "Snapshot":
        return cls(folder, Manifest(0, StoredFile("", "")))

    def of_photos(self) -> "Snapshot":
        """With only their rows numbered. It shares the segments, and so what is known of their damage."""
        photos = copy(self)
        photos._number([segment for segment, _ in self.of_kind(Kind.PHOTOS)])
        return photos

    def of_kind(self, *kinds: Kind) -> list[tuple[Segment, int]]:
        """The segments, each with the number of its first row."""
        pairs = zip(self.segments, self.starts.tolist(), strict=False)
        return [(segment, start) for segment, start in pairs if segment.entry.kind in kinds]

    def scan(self, names: Iterable[str], *kinds: Kind) -> Iterator[tuple[np.ndarray, Rows]]:
        """The numbers and columns of the live rows that are sound, a segment at a time."""
        for segment, start in self.of_kind(*kinds):
            if len(rows := segment.sound(names)):
                yield start + rows, segment.read(names, rows)

    def by_segment(self, numbers: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Each segment that has some of ``numbers``, its rows, and their places in ``numbers``."""
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        order = np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else ():
            owner = owners[places[0]]
            yield self.segments[owner], numbers[places] - self.starts[owner], places

    def lost(self) -> np.ndarray:
        """The numbers of the live rows that have been found damaged."""
        damaged = ((number, segment) for number, segment in enumerate(self.segments) if segment.is_damaged)
        found = [self.starts[number] + np.flatnonzero(each.lost & each.entry.alive()) for number, each in damaged]
        return np.concatenate([np.empty(0, int), *found])

    def model_bytes(self) -> bytes:
        file, path = self.manifest.model, self.folder / self.manifest.model.name
        advice = "Copy the model that the index was made with to that name"
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            _refuse_replaced(self.folder, file)
            raise StorageError(f"{path} is missing. {advice}") from None
        except OSError as error:
            raise StorageError(f"cannot read {path}: {error.strerror}") from error
        if hashlib.sha256(content).hexdigest() != file.checksum:
            raise StorageError(f"{path} is damaged: its checksum is wrong. {advice}")
        return content

    def check(self, wanted: Callable[[StoredFile], bool] = lambda _: True, threads: int | None = None) -> None:
        """Reads the segments' files side by side. Afterwards ``problems`` and ``lost`` cover all of them."""
        with ThreadPoolExecutor(threads or thread_count()) as pool:
            list(pool.map(lambda segment: segment.check(wanted), self.segments))

    def verified(self, every_file: bool) -> list[str]:
        """The problems of all files, the model's included, or of those that look changed."""
        self.check(lambda file: every_file or self._looks_changed(file))
        try:
            self.model_bytes()
        except ReplacedError:
            raise
        except StorageError as error:
            return [str(error), *self.problems()]
        return self.problems()

    def _looks_changed(self, file: StoredFile) -> bool:
        """Whether it is gone, has another size, or was written to after the commit."""
        with suppress(OSError):
            own, commit = (os.stat(self.folder / name) for name in (file.name, MANIFEST_NAME))
            return own.st_size != file.size or own.st_mtime_ns >= commit.st_mtime_ns
        return True

    def problems(self) -> list[str]:
        """A message for each file that has been found damaged."""
        own = [f"{self.fault}. Run gpu-hcp index on the same photos to restore it"] if self.fault else []
        return own + list(dict.fromkeys(problem for segment in self.segments for problem in segment.problems()))


def _refuse_replaced(folder: Path, file: StoredFile) -> None:
    if file.name not in latest_manifest(folder)[0].file_names:
        raise ReplacedError(f"{folder} was rewritten while it was read. Try again")
