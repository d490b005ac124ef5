"""An index as one commit left it.

Its rows are numbered through all segments in order. That includes dead rows, which have been replaced or removed but
are not yet compacted away.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from gpu_hcp.core.errors import StorageError
from gpu_hcp.index.answers import Answer, parse_answers
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.folder import LISTINGS, LostFileError, read_mirrored
from gpu_hcp.index.manifest import COPY_SUFFIX, MANIFEST_NAME, Kind, Manifest, StoredFile
from gpu_hcp.index.recovery import latest_manifest
from gpu_hcp.index.segment import Segment
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp_kernels.threads import thread_count


class ReplacedError(StorageError):
    """A file is gone because a later commit has replaced it."""


class Snapshot:
    """The segments, model and answers of one commit.

    ``starts`` holds the number of each segment's first row, followed by ``size``, the total. ``fault`` says what was
    wrong with the manifest, if it had to be recovered.
    """

    def __init__(self, folder: Path, manifest: Manifest, fault: str | None = None) -> None:
        self.folder, self.manifest, self.fault = folder, manifest, fault
        self._bad_copies: dict[Path, str] = {}
        self._number([Segment(folder, entry, partial(_refuse_replaced, folder)) for entry in manifest.segments])

    def _number(self, segments: list[Segment]) -> None:
        self.segments, self.starts = segments, np.cumsum([0, *(segment.entry.rows for segment in segments)])
        self.size = int(self.starts[-1])

    @classmethod
    def latest(cls, folder: Path) -> "Snapshot":
        return cls(folder, *latest_manifest(folder))

    @classmethod
    def unwritten(cls, folder: Path) -> "Snapshot":
        """Return an empty snapshot for an index that does not exist yet."""
        return cls(folder, Manifest(0, StoredFile("", "")))

    @property
    def listings(self) -> Listings:
        """The index's cached listings and remembered options, with which its rows' sources are found again."""
        return Listings(self.manifest.containers, self.folder / LISTINGS)

    def of_photos(self) -> "Snapshot":
        """Return a snapshot of the photos alone, renumbered.

        It uses the same ``Segment`` objects, so damage that is found through either snapshot shows in both.
        """
        photos = copy(self)
        photos._number([segment for segment, _ in self.of_kind(Kind.PHOTOS)])
        return photos

    def of_kind(self, *kinds: Kind) -> list[tuple[Segment, int]]:
        """Return the segments of those kinds, each with the number of its first row."""
        pairs = zip(self.segments, self.starts.tolist(), strict=False)
        return [(segment, start) for segment, start in pairs if segment.entry.kind in kinds]

    def scan(self, names: Iterable[str], *kinds: Kind) -> Iterator[tuple[np.ndarray, Rows]]:
        """Yield the numbers and named columns of the intact live rows, a segment at a time."""
        for segment, start in self.of_kind(*kinds):
            if len(rows := segment.intact_rows(names)):
                yield start + rows, segment.read(names, rows)

    def by_segment(self, numbers: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Yield each segment that has some of ``numbers``, with their positions in the segment and in ``numbers``."""
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        order = np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else ():
            owner = owners[places[0]]
            yield self.segments[owner], numbers[places] - self.starts[owner], places

    def lost(self) -> np.ndarray:
        """Return the numbers of the live rows that have been found damaged."""
        damaged = ((number, segment) for number, segment in enumerate(self.segments) if segment.is_damaged)
        numbers = [self.starts[number] + np.flatnonzero(each.lost & each.entry.alive()) for number, each in damaged]
        return np.concatenate([np.empty(0, int), *numbers])

    def model_bytes(self) -> bytes:
        """Return the model's file, from its copy if need be. If both are bad, that is a ``LostFileError``."""
        return self._read_mirrored(self.manifest.model)

    @cached_property
    def answers(self) -> list[Answer]:
        """The answers in the index's file of answers, oldest first."""
        return parse_answers(self._read_mirrored(self.manifest.answers)) if self.manifest.answers else []

    def check_mirrored(self) -> None:
        """Check the model, the answers and their copies. Afterwards ``problems`` covers them."""
        for file in self.manifest.mirrored_files:
            self._read_mirrored(file, check_both=True)

    def _read_mirrored(self, file: StoredFile, check_both: bool = False) -> bytes:
        """Return a mirrored file's bytes, and record a bad copy. Raise LostFileError if both copies are bad."""
        content, faults = read_mirrored(self.folder, file, check_both)
        if "missing" in faults.values():
            _refuse_replaced(self.folder, file)
        if self.manifest.format_version < 3:  # Those formats kept no copy.
            faults.pop(self.folder / (file.name + COPY_SUFFIX), None)
        if content is not None:
            self._bad_copies |= faults
            return content
        described = " and ".join(f"{path} is {fault}" for path, fault in faults.items())
        if file == self.manifest.model:
            remedy = "give the index a model with gpu-hcp rescore --preset or --model, which reads the photos again"
        else:
            remedy = "index into a new folder, which loses your answers"
        raise LostFileError(f"{described}. Restore {file.name} from a backup, or {remedy}")

    def check(self, wanted: Callable[[StoredFile], bool] = lambda _: True, threads: int | None = None) -> None:
        """Check the segments' ``wanted`` files in parallel. Afterwards ``problems`` and ``lost`` cover them."""
        with ThreadPoolExecutor(threads or thread_count()) as pool:
            list(pool.map(lambda segment: segment.check(wanted), self.segments))

    def find_problems(self, every_file: bool) -> list[str]:
        """Check every file, or only those that look changed, and return the problems.

        The model and the answers are always checked.
        """
        self.check(lambda file: every_file or self._looks_changed(file))
        try:
            self.check_mirrored()
        except LostFileError as error:
            return [str(error), *self.problems()]
        return self.problems()

    def _looks_changed(self, file: StoredFile) -> bool:
        """Return whether a file is gone, has another size, or was written to after the commit."""
        with suppress(OSError):
            status, commit = (os.stat(self.folder / name) for name in (file.name, MANIFEST_NAME))
            return status.st_size != file.size or status.st_mtime_ns >= commit.st_mtime_ns
        return True

    def problems(self) -> list[str]:
        """Return a message for each file that has been found damaged."""
        advice = "Nothing is lost, as it is kept twice. Run gpu-hcp index to restore it"
        return self.row_problems() + [f"{path} is {fault}. {advice}" for path, fault in self._bad_copies.items()]

    def row_problems(self) -> list[str]:
        """Return those ``problems`` that may have lost rows."""
        of_manifest = [f"{self.fault}. Run gpu-hcp index on the same photos to restore it"] if self.fault else []
        return of_manifest + list(dict.fromkeys(problem for segment in self.segments for problem in segment.problems()))


def _refuse_replaced(folder: Path, file: StoredFile) -> None:
    """Raise ReplacedError if the newest commit no longer names the file."""
    if file.name not in latest_manifest(folder)[0].file_names:
        raise ReplacedError(f"{folder} was rewritten while it was read. Try again")
