"""Labels that a program hands over: a dict from photos to concepts, a DataFrame, or an Arrow table."""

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
    return str(labels) if is_path(labels) else NAME


def read(labels: LabelSource, images: StrPath | None, request: Request) -> Iterator[Entry | Skipped]:
    """A table has the columns that a CSV file would. Paths start from ``images``, or else the working folder."""
    rows = [{str(name): _plain(value) for name, value in row.items()} for row in _rows(labels)]
    for record in entries(Path(NAME), [(f"{NAME}, row {number}", row) for number, row in enumerate(rows, 1)], request):
        if isinstance(record, Entry) and os.path.isfile(photo := Path(images or "", record.photo)):
            record.file = photo
        yield record


def _rows(labels: Any) -> list[dict[Any, Any]]:
    if isinstance(labels, Mapping):
        return [{"image": photo, "tags": tags} for photo, tags in labels.items()]
    if hasattr(labels, "reset_index") and hasattr(labels, "columns"):  # pandas, whose cells Arrow may not take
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
    """As JSON would hold it."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Set):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and value != value else value
