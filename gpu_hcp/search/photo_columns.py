"""Turns blocks of stored rows into the columns of an export, with no Python object for a single photo or tag."""

import binascii
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_hcp.core.flags import FLAGS, names_of
from gpu_hcp.decode.video import VIDEO_EXTENSIONS
from gpu_hcp.index.columns import Rows, prefix_of
from gpu_hcp.index.exported_photos import chosen_tags
from gpu_hcp.index.schema import SCHEMA, numbers_in
from gpu_hcp.metadata.description import TAKEN_SOURCES
from gpu_hcp.model.tags import TagChoice
from gpu_hcp.readers.containers import CONTAINER_EXTENSIONS, SEPARATOR
from gpu_hcp.readers.parquet import ParquetReader
from gpu_hcp.search.listing import Block

_EXTENSIONS = "|".join(map(re.escape, CONTAINER_EXTENSIONS))
_MEMBER_PATH = rf"(?is)^.*?(?P<extension>{_EXTENSIONS})(?:\?.*?)??{SEPARATOR}(?P<member>.+)"
_FLAG_LISTS = pa.array(list(map(names_of, range(1 << len(FLAGS)))), pa.list_(pa.string()))


class ChosenTags(NamedTuple):
    """The tags of a block of photos: photo after photo, and best first."""

    concepts: np.ndarray
    """[tags]: positions in the model's list."""
    scores: np.ndarray
    """float64 [tags]."""
    offsets: np.ndarray
    """int32 [photos + 1]: where each photo's tags start, and where the last one's end."""


class PhotoBlock(NamedTuple):
    """Some photos of an export."""

    fields: pa.RecordBatch
    """A row for each photo. Text is binary, in the file system's encoding, because a file name need not be UTF-8."""
    tags: ChosenTags | None
    """None if the photos were removed, or if their tags were not read."""

    def tags_or_empty(self) -> ChosenTags:
        """Return the ``tags``, or an empty list for each photo if there are none."""
        return self.tags or ChosenTags(np.empty(0, np.int32), np.empty(0), np.zeros(len(self.fields) + 1, np.int32))


class PhotoColumns(NamedTuple):
    """The photos of an export, which are read as ``blocks`` is consumed."""

    names: Sequence[str]
    """The names of each block's ``fields``."""
    concepts: Sequence[str]
    blocks: Iterator[PhotoBlock]


def photo_block(block: Block, names: Sequence[str], choice: TagChoice) -> PhotoBlock:
    """Make the fields ``names``, which may include ``key``, ``change`` and ``embedding``, and choose the tags."""
    rows, tags = block.rows, None
    if "score" in rows:
        concepts, scores, counts = chosen_tags(rows, choice)
        tags = ChosenTags(concepts, scores.astype(np.float64), np.append(0, counts.cumsum()).astype(np.int32))
    images = _images(rows)
    return PhotoBlock(pa.record_batch([_column(name, block, images) for name in names], list(names)), tags)


def _column(name: str, block: Block, images: pa.Array) -> pa.Array:
    """Return one field of the block's photos. It has Arrow's null type if the rows lack its stored columns."""
    rows = block.rows
    if name == "image":
        return images
    if name == "key":
        return member_keys(images)
    if name == "change":
        return pa.array(block.changes, pa.binary())
    if name == "embedding":
        return _embeddings(rows) if name in rows else pa.nulls(len(rows))
    field = SCHEMA[name]
    if not all(column in rows for column in field.columns):
        return pa.nulls(len(rows))
    if field.value_type is str:
        return _TEXT_FIELDS[name](rows)
    if name == "flags":
        return _FLAG_LISTS.take(rows.columns["flags"])
    if field.value_type is list:
        return _text_lists(rows.columns[field.columns[0]])
    values = numbers_in(rows, field.columns[0], field.part)
    return pa.array(values.astype(np.float64), mask=np.isnan(values)) if values.dtype.kind == "f" else pa.array(values)


def member_keys(images: pa.Array) -> pa.Array:
    """Return the ``member_key`` of each of those paths, which is null unless it names a tar member or a table's row."""
    if not pc.match_substring(images, SEPARATOR).true_count:
        return pa.nulls(len(images), pa.binary())
    parts = pc.extract_regex(images, _MEMBER_PATH)
    extensions, members = (
        pc.utf8_lower(pc.struct_field(parts, "extension").cast(pa.string())),
        pc.struct_field(parts, "member"),
    )
    file_keys = pc.replace_substring_regex(members, r"\.[^/]*$", "")
    keys = pc.if_else(pc.is_in(extensions, pa.array(ParquetReader.extensions)), members, file_keys)
    return pc.if_else(pc.is_in(extensions, pa.array(VIDEO_EXTENSIONS)), None, keys)


def _images(rows: Rows) -> pa.Array:
    return pc.binary_join_element_wise(_per_root(rows, prefix_of), _paths(rows), b"")


def _per_root(rows: Rows, text_of: Callable[[str | None], str | None] = lambda root: root) -> pa.Array:
    """Return the text of each row's root, which is computed once for each root in use."""
    used, places = np.unique_inverse(rows.root)
    texts = (text_of(rows.roots[number]) for number in used.tolist())
    return pa.array([None if text is None else os.fsencode(text) for text in texts], pa.binary()).take(places)


def _paths(rows: Rows) -> pa.Array:
    return _binary(rows.path.values[rows.path.values != 0], rows.path.starts - np.arange(len(rows) + 1))


def _content_hashes(rows: Rows) -> pa.Array:
    digits = np.frombuffer(binascii.hexlify(rows.content_hash.tobytes()), np.uint8)
    hashes = _binary(digits, np.arange(len(rows) + 1) * 2 * rows.content_hash.shape[1])
    return hashes if all(rows.roots) else pc.if_else(np.array(list(map(bool, rows.roots)))[rows.root], hashes, None)


def _dates(rows: Rows) -> pa.Array:
    return pa.array(rows.taken, pa.binary(), mask=rows.taken == b"")


def _date_sources(rows: Rows) -> pa.Array:
    return pa.array([None, *TAKEN_SOURCES], pa.binary()).take(rows.taken_source)


def _text_lists(column: Any) -> pa.Array:
    """Convert a column that ``Ragged.of_lists`` made."""
    ends = np.flatnonzero(column.values == 0)
    texts = _binary(column.values[column.values != 0], np.append(0, ends - np.arange(len(ends))))
    return pa.ListArray.from_arrays(np.searchsorted(ends, column.starts).astype(np.int32), texts.cast(pa.string()))


def _embeddings(rows: Rows) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.embedding.astype(np.float32).ravel(), rows.embedding.shape[1])


def _binary(content: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Return the array whose values are the bytes of ``content`` between consecutive ``offsets``."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


_TEXT_FIELDS: dict[str, Callable[[Rows], pa.Array]] = {
    "root": _per_root,
    "path": _paths,
    "content_hash": _content_hashes,
    "taken": _dates,
    "taken_source": _date_sources,
}
