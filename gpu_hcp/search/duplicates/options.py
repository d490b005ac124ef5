"""The options of a search for duplicates."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.core.store import Entry, Store
from gpu_hcp.core.urls import checked_url, is_url

MAX_DISTANCE, SIMILAR_DISTANCE = 0.2, 0.3
"""The default maximum distance, chosen on training photos, and the default with ``similar``."""
LIMIT = 0.5
"""The largest allowed maximum distance. Beyond it, many unrelated photos match."""


@dataclass(frozen=True)
class DuplicateOptions:
    """The validated options of a duplicate search."""

    max_distance: float
    prefer: tuple[str, ...]
    """Absolute folders with their links resolved, or URLs."""
    similar: bool
    progress: bool

    @classmethod
    def of(
        cls, max_distance: float | None, prefer: Iterable[StrPath], similar: bool, progress: bool
    ) -> "DuplicateOptions":
        """Validate the user's arguments and fill in the defaults. Raise UsageError if one is invalid."""
        if max_distance is not None and not (isinstance(max_distance, Real) and 0 <= max_distance <= LIMIT):
            raise UsageError(
                f"the maximum distance must be from 0 to {LIMIT}, not {max_distance!r}. The default is {MAX_DISTANCE}"
            )
        default = SIMILAR_DISTANCE if similar else MAX_DISTANCE
        limit = default if max_distance is None else float(max_distance)
        return cls(limit, tuple(map(_folder, prefer)), bool(similar), progress)

    def checked_pair(self, index: StrPath, other: StrPath) -> tuple[str, str]:
        """Return the folders of two indexes to compare. Raise UsageError if these options cannot compare them."""
        if self.prefer:
            raise UsageError("--prefer cannot be used with --against, as the other index's files always stay")
        if os.path.samefile(index, other):
            raise UsageError("--against needs another index. Leave it out to find the duplicates within this one")
        return os.path.abspath(index), os.path.abspath(other)

    def preference(self, image: str) -> int:
        """Return the index in ``prefer`` of the first folder that holds the photo, or ``len(prefer)`` if none does."""
        if not self.prefer:
            return 0
        paths = [image]
        if not is_url(image):
            # The preferred folder may be reached through a link at any level.
            folder = image
            while folder != (folder := os.path.dirname(folder)):
                paths.append(os.path.join(Store().real(folder), ""))
        holds = (any(path.startswith(os.path.join(root, "")) for path in paths) for root in self.prefer)
        return next((place for place, is_inside in enumerate(holds) if is_inside), len(self.prefer))


def _folder(given: StrPath) -> str:
    """Validate a preferred folder, and return its resolved path or URL."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"a folder to prefer must be a path, not {given!r}")
    if is_url(name := os.fspath(given)):
        return checked_url(name)
    if Store.entry(name) is not Entry.FOLDER:
        raise UsageError(f"cannot prefer {name}: there is no such folder. Check the spelling")
    return Store().real(name)
