"""Notes which part of a collection an index holds, and whether its last run has finished."""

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
    part: Part
    finished: bool


def progress_of(folder: Path) -> Progress | None:
    """None for an index of a whole collection."""
    try:
        fields = json.loads((folder / PART_NAME).read_bytes())
        return Progress(Part.given(fields["part"]), bool(fields["finished"]))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StorageError(f"cannot read {folder / PART_NAME}. Restore it, or index this part anew") from error


def part_for(snapshot: Snapshot, asked: Part | None) -> Part | None:
    """A part goes on as the part that it is."""
    own = progress_of(snapshot.folder)
    if asked is None or (own and own.part == asked) or not (own or snapshot.manifest.segments):
        return asked or (own.part if own else None)
    held = f"part {own.part}" if own else "a whole collection"
    raise StorageError(f"{snapshot.folder} holds {held}, not part {asked}. Give each part an index of its own")


@contextmanager
def working_on(folder: Path, part: Part | None) -> Iterator[None]:
    """Needs the lock."""

    def note(finished: bool) -> None:
        if part:
            with replacing(folder / PART_NAME) as stream:
                stream.write(json.dumps({"part": str(part), "finished": finished}).encode() + b"\n")

    note(False)
    yield
    note(True)
