"""Records which part of a job array an index holds, and whether its last run has finished."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gpu_hcp.core.errors import StorageError
from gpu_hcp.core.files import replacing
from gpu_hcp.index.folder import PART_NAME
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.readers.partitions import Part


class Progress(NamedTuple):
    """The content of an index's ``part.json``."""

    part: Part
    finished: bool


def progress_of(folder: Path) -> Progress | None:
    """Return the index's part and whether it is finished, or None for an index of a whole collection."""
    try:
        fields = json.loads((folder / PART_NAME).read_bytes())
        return Progress(Part.given(fields["part"]), bool(fields["finished"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(f"cannot read {folder / PART_NAME}. Restore it, or index this part anew") from error


def part_for(snapshot: Snapshot, requested: Part | None) -> Part | None:
    """Return the part that a run should index: the one that was asked for, or else the index's own.

    Raise StorageError if the index already holds another part, or a whole collection.
    """
    recorded = progress_of(snapshot.folder)
    if requested is None or (recorded and recorded.part == requested) or not (recorded or snapshot.manifest.segments):
        return requested or (recorded.part if recorded else None)
    held = f"part {recorded.part}" if recorded else "a whole collection"
    raise StorageError(f"{snapshot.folder} holds {held}, not part {requested}. Give each part an index of its own")


@contextmanager
def working_on(folder: Path, part: Part | None) -> Iterator[None]:
    """Record the part as unfinished, and as finished once the block succeeds. The caller holds the lock."""

    def note(finished: bool) -> None:
        if part:
            with replacing(folder / PART_NAME) as stream:
                stream.write(json.dumps({"part": str(part), "finished": finished}).encode() + b"\n")

    note(False)
    yield
    note(True)
