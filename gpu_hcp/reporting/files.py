"""The findings about files: duplicates, leaks into another index, and files that could not be read."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from gpu_hcp.readers import Failure
from gpu_hcp.reporting.commands import Commands
from gpu_hcp.reporting.findings import EXAMPLES, Finding, finding
from gpu_hcp.reporting.photos import Photos
from gpu_hcp.search.duplicates.finding import Duplicate, DuplicateOptions, duplicates_in, leaks_in
from gpu_hcp.search.query import Query

COMMONEST_REASONS = MAX_WARNINGS = 10


def duplicates(photos: Photos, commands: Commands, progress: bool) -> Finding:
    """Return the photos in groups of copies, as ``gpu-hcp duplicates`` finds them. This reads files."""
    with _noting_warnings() as warnings:
        found = duplicates_in(photos.catalogue, photos.allowed, DuplicateOptions.of(None, (), False, progress))
    groups, spare = _groups(found), [photo.bytes for photo in found if photo.keep is False]
    return finding(photos, len(found), commands.line("duplicates")) | {
        "groups": len(groups),
        "deletable": len(spare),
        "deletable_bytes": sum(spare),
        "warnings": warnings,
        "examples": [
            _example(photo) | {"keep": photo.keep, "group_size": len(group)}
            for group in sorted(groups, key=len, reverse=True)[: EXAMPLES // 2]
            for photo in (group[0], group[-1])
        ],
    }


def leaks(photos: Photos, other: Photos, commands: Commands, progress: bool) -> Finding:
    """Return the photos that are in both indexes, as ``gpu-hcp duplicates --against --similar`` finds them.

    ``images`` counts those of both, which the command lists. ``leaked`` and ``share`` are of the first index's.
    """
    options = DuplicateOptions.of(None, (), True, progress)
    folders = photos.folder, other.folder
    with _noting_warnings() as warnings:
        found = leaks_in(photos.catalogue, photos.allowed, other.catalogue, folders, options)
    groups, leaked = _groups(found), sum(vars(photo)["index"] == folders[0] for photo in found)
    return finding(photos, leaked, commands.line("duplicates", ("--against", folders[1]), "--similar")) | {
        "images": len(found),
        "groups": len(groups),
        "leaked": leaked,
        "leaked_against": len(found) - leaked,
        "warnings": warnings,
        "examples": [
            _example(photo) | {"index": vars(photo)["index"]}
            for group in groups[: EXAMPLES // 2]
            for photo in (group[-1], group[0])  # The other index's photos come first in a group.
        ],
    }


@contextmanager
def _noting_warnings() -> Iterator[list[str]]:
    """Yield a list that gets the first warnings logged in the block. They name the files that were not compared."""
    logger, warnings = logging.getLogger("gpu_hcp"), list[str]()

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and len(warnings) < MAX_WARNINGS:
            warnings.append(record.getMessage().removeprefix("gpu-hcp: "))
        return True

    logger.addFilter(note)  # With a handler here, Python would no longer print the warnings.
    try:
        yield warnings
    finally:
        logger.removeFilter(note)


def _groups(found: Sequence[Duplicate]) -> list[list[Duplicate]]:
    return [list(group) for _, group in groupby(found, lambda photo: photo.group)]


def _example(photo: Duplicate) -> Finding:
    return {"image": photo.image, "root": photo.root, "group": photo.group}


def failed(failures: Sequence[Failure], index: str) -> Finding:
    """Return the files that could not be read. They have no tags or fields, so no filter applies to them."""
    return {
        "images": len(failures),
        "command": Commands(index, Query()).line("report", "--failed") if failures else None,
        "reasons": dict(Counter(sorted(failure.reason for failure in failures)).most_common(COMMONEST_REASONS)),
    }
