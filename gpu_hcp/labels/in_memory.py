"""Reads labels that are passed in memory: a dict from photos to concepts, a DataFrame, or an Arrow table."""

import os
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any, TypeGuard

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.labels.jsonl import entries
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request

NAME = "the labels"
LabelSource = Any
"""A path, a dict, a DataFrame or an Arrow table."""


def is_path(labels: object) -> TypeGuard[StrPath]:
    return isinstance(labels, str | os.PathLike)


def name_of(labels: LabelSource) -> str:
    """Return what messages call the labels."""
    return str(labels) if is_path(labels) else NAME


def read(labels: LabelSource, images: StrPath | None, request: Request) -> Iterator[Entry | Skipped]:
    """Yield an entry for each row. A table has the same columns as a CSV file.

    Photo paths are relative to ``images``, or else to the working folder.
    """
    rows = [{str(name): _plain(value) for name, value in row.items()} for row in _rows(labels)]
    for record in entries(Path(NAME), [(f"{NAME}, row {number}", row) for number, row in enumerate(rows, 1)], request):
        if isinstance(record, Entry) and os.path.isfile(photo := Path(images or "", record.photo)):
            record.file = photo
        yield record


def _rows(labels: Any) -> list[dict[Any, Any]]:
    if isinstance(labels, Mapping):
        return [{"image": photo, "tags": tags} for photo, tags in labels.items()]
    # pandas is read directly, since Arrow cannot convert every value.
    if hasattr(labels, "reset_index") and hasattr(labels, "columns"):
        named = labels.index.name is not None or labels.index.inferred_type != "integer"
        return (labels.reset_index(names=labels.index.name or "image") if named else labels).to_dict("records")
    if hasattr(labels, "__arrow_c_stream__"):
        import pyarrow

        return pyarrow.table(labels).to_pylist()
    raise InputError(
        f"cannot read labels from {type(labels).__name__}. "
        "Give a path, a dict from photos to lists of concepts, a DataFrame or an Arrow table"
    )


def _plain(value: Any) -> Any:
    """Convert a value to the types that JSON has. NaN becomes None."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and value != value else value
