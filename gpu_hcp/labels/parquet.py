"""Reads labels from the columns of Parquet tables, whose rows hold their photos or name them."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import hugging_face, jsonl, objects
from gpu_hcp.labels.folders import skipped_for
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.rows import PHOTO_HEADINGS, PRESENCE_HEADINGS, SPLIT_HEADINGS, TAG_HEADINGS, Fields, heading
from gpu_hcp.labels.splits import split_of
from gpu_hcp.labels.text import reading
from gpu_hcp.readers.containers import SEPARATOR, distinct_names
from gpu_hcp.readers.parquet import ParquetReader
from gpu_hcp.readers.parquet.columns import columns_of, open_table, row_names, table_errors
from gpu_hcp.readers.reader import ContainerOptions

_CONTEXT = (*PHOTO_HEADINGS, *SPLIT_HEADINGS, *PRESENCE_HEADINGS, "width", "height")


class _Content(NamedTuple):
    """What a table says about its photos, without their images."""

    table: pa.Table
    labels: list[str]  # The columns that hold labels.
    classes: hugging_face.Classes
    names: list[str] | None  # The rows' names, if the rows are the photos.


def label_tables(tables: list[Path]) -> list[Path]:
    """Return those of a folder's tables that are its labels, with any damaged ones beside them."""
    tables = [table for table in tables if not _describes_shard(table)]
    homes, others = set(), set()
    for table in tables:
        if table.parent not in homes:
            with suppress(InputError, OSError), ParquetReader().open(str(table))[0] as stream:
                if _has_labels(open_table(stream)):
                    homes.add(table.parent)
                else:
                    others.add(table)
    return [table for table in tables if table.parent in homes and table not in others]


def read(path: Path, files: list[Path], request: Request) -> Iterator[Entry | Skipped]:
    """Yield the entries of the chosen splits. ``path`` is the only one of ``files``, or a folder above them."""
    if path.is_dir():
        files = _chosen(path, files, request)
    elif _describes_shard(path):
        raise InputError(f"{path} describes the tar shard beside it, which holds the photos and labels. Give that")
    rows: list[Fields | Skipped] = []
    members: dict[str, Path] = {}
    for file in files:
        try:
            rows += _rows(file, members)
        except InputError as error:
            if len(files) == 1:
                raise
            yield skipped_for(file, error)
    for record in jsonl.entries(path, rows, request):
        if isinstance(record, Entry):
            record.file = members.get(record.item)
        yield record


def copy_without_images(stream: IO[bytes], target: Path) -> None:
    """Write a small table with the same labels and rows' names, in which each image is empty."""
    table, _, _, names = _load(stream)
    if names is not None:
        table = table.drop_columns([name for name in ("key", "image") if name in table.column_names])
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns |= {"key": pa.array(names, pa.string()), "image": pa.array([b""] * len(names), pa.binary())}
        table = pa.table(columns, metadata=table.schema.metadata)
    pq.write_table(table, target)


def holds_photos(file: Path) -> bool:
    """Tell whether a table's rows are photos themselves."""
    with suppress(InputError), file.open("rb") as stream:
        return columns_of(open_table(stream), ContainerOptions()).is_declared
    return False


def _describes_shard(table: Path) -> bool:
    """img2dataset writes a table of URLs beside each tar shard."""
    return os.path.isfile(table.with_suffix(".tar")) and not holds_photos(table)


def _chosen(folder: Path, files: list[Path], request: Request) -> list[Path]:
    """Return the tables of the chosen splits. Raises InputError if they belong to several configurations."""
    splits = request.splits.choose(folder, (split_of(file, folder) for file in files))
    files = [file for file in files if split_of(file, folder) in splits]
    tops = sorted({file.parent for file in files if split_of(file, file.parent) and "=" not in file.parent.name})
    if len(tops) > 1 and len(splits) == 1:
        raise InputError(f"{folder} holds several sets of labels ({tops[0]}, {tops[1]}). Give one of them")
    return files


def _rows(file: Path, members: dict[str, Path]) -> list[Fields | Skipped]:
    """Return a table's rows with their classes named. Those that are photos are added to ``members``, by location."""
    with reading(file):
        try:
            with ParquetReader().open(str(file))[0] as stream:
                content = _load(stream)
            with table_errors():
                rows = content.table.to_pylist() if content.labels else []
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    if not content.labels:
        raise InputError(
            f'{file}: no column holds labels. Name the column of tags "tags", or give each concept a column of 0 and 1'
        )
    items = [f"{file}, row {number}" for number in range(len(rows))]
    if content.names is not None:
        members |= {item: Path(f"{file}{SEPARATOR}{name}") for item, name in zip(items, content.names, strict=True)}
        rows = [{key: value for key, value in row.items() if heading(key) not in PHOTO_HEADINGS} for row in rows]
        rows = [row | {"image": file.name} for row in rows]
    classes = content.classes or hugging_face.classes_near(file)
    return hugging_face.named_rows(zip(items, rows, strict=True), classes)


def _load(stream: IO[bytes]) -> _Content:
    """Read the columns that labels need, and never one of images."""
    file = open_table(stream)
    columns, classes = columns_of(file, ContainerOptions()), _classes(file)
    labels = _label_columns(file, classes)
    wanted = [name for name in _plain_columns(file) if name in labels or heading(name) in _CONTEXT]
    with table_errors():
        table = file.read(columns=[*wanted, *(name for name in _flag_columns(file) if not labels)], use_threads=False)
        if not labels:
            labels = [name for name in _flag_columns(file) if set(table[name].unique().to_pylist()) <= {0, 1, None}]
            table = table.select([*wanted, *labels])
    names = list(distinct_names(row_names(file, columns))) if columns.is_declared else None
    return _Content(table, labels, classes, names)


def _classes(file: pq.ParquetFile) -> hugging_face.Classes:
    with suppress(KeyError, TypeError, ValueError):
        return hugging_face.classes_in(json.loads(file.metadata.metadata[b"huggingface"])["info"]["features"])
    return {}


def _leaves(file: pq.ParquetFile) -> list[Any]:
    return list(map(file.schema.column, range(len(file.schema))))


def _plain_columns(file: pq.ParquetFile) -> list[str]:
    """Return the columns that have no binary values in them."""
    binary = [c.path for c in _leaves(file) if c.physical_type == "BYTE_ARRAY" and c.logical_type.type == "NONE"]
    return [name for name in file.schema_arrow.names if not any(f"{path}.".startswith(f"{name}.") for path in binary)]


def _label_columns(file: pq.ParquetFile, classes: hugging_face.Classes) -> list[str]:
    """Return the columns of tags, classes or objects."""
    named = {path[0] for path in classes if len(path) == 1}
    return [n for n in _plain_columns(file) if n in named or heading(n) in (*TAG_HEADINGS, *objects.HEADINGS)]


def _flag_columns(file: pq.ParquetFile) -> list[str]:
    """Return the columns whose type allows them to say with 0 and 1 whether a concept is present."""
    kinds = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)
    return [f.name for f in file.schema_arrow if heading(f.name) not in _CONTEXT and any(is_(f.type) for is_ in kinds)]


def _has_labels(file: pq.ParquetFile) -> bool:
    """Tell whether a table is a set of labels, and neither other data nor predictions that lie among the photos."""
    if any(column.name == "score" for column in _leaves(file)) and any(c.name == "concept" for c in _leaves(file)):
        return False
    labelled = bool(_label_columns(file, _classes(file)))
    if columns_of(file, ContainerOptions()).is_declared:
        return labelled or bool(_flag_columns(file))
    return labelled and any(heading(name) in PHOTO_HEADINGS[:-2] for name in file.schema_arrow.names)
