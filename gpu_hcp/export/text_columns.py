"""Formats an index's photos as CSV or JSON Lines, a column at a time.

The bytes are those that ``records`` writes for the same photos. Arrow formats the ordinary values. The others, such as
a name that needs escaping or a number with an exponent, go through the same Python functions as in ``records``.
"""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_hcp.export.background import prefetched
from gpu_hcp.export.records import PATH_COLUMNS, TAG_COLUMNS, csv_cell
from gpu_hcp.export.tag_rows import tag_rows
from gpu_hcp.search.photo_columns import PhotoColumns

_CSV_ROWS_AT_ONCE = 16_384
_NOT_PLAIN_TEXT = r"^[ '=+\-@]|[^ !#-\[\]-~]"
"""Matches text that may start a formula, or that has a quote, a backslash or anything but printable ASCII."""


def csv_chunks(photos: PhotoColumns) -> Iterator[bytes | memoryview]:
    """Yield a header, and then a row for each tag, many at a time. The photos' first field must be ``image``."""
    concepts = pa.array([_encoded(csv_cell(concept)) for concept in photos.concepts], pa.binary())
    yield ",".join([*TAG_COLUMNS, *photos.names[1:]]).encode() + b"\r\n"
    for block in prefetched(photos.blocks):
        images, *others = (
            _formatted(block.fields[name], partial(csv_cell, is_path=name in PATH_COLUMNS)) for name in photos.names
        )
        endings = _joined(_joined(*others, separator=b","), b"\r\n")
        for rows in tag_rows(block, _CSV_ROWS_AT_ONCE):
            rank, score = _formatted(rows.rank, csv_cell), _formatted(rows.score, csv_cell)
            concept = concepts.take(rows.concept).fill_null(_encoded(csv_cell(None)))
            lines = _joined(images.take(rows.photo), rank, concept, score, endings.take(rows.photo), separator=b",")
            yield _content(lines)


def json_lines_chunks(photos: PhotoColumns) -> Iterator[memoryview]:
    """Yield a line for each photo, many at a time: its ``image``, its ``tags``, its other fields, and any ``key``."""
    openings = pa.array([f'{{"concept": {json.dumps(name)}, "score": ' for name in photos.concepts], pa.binary())
    for block in prefetched(photos.blocks):
        concepts, scores, offsets = block.tags_or_empty()
        tags = _joined(openings.take(concepts), _formatted(pa.array(scores), json.dumps), b"}")
        values = {name: _formatted(block.fields[name], json.dumps) for name in photos.names}
        key = pc.if_else(block.fields["key"].is_valid(), _joined(b', "key": ', values.pop("key")), b"")
        parts = [b'{"image": ', values.pop("image"), b', "tags": [']
        parts += [pc.binary_join(pa.ListArray.from_arrays(offsets, tags), b", "), b"]"]
        for name, column in values.items():
            parts += [f", {json.dumps(name)}: ".encode(), column]
        yield _content(_joined(*parts, key, b"}\n"))


def _formatted(values: pa.Array, format_one: Callable[[Any], str]) -> pa.Array:
    """Return the bytes of ``format_one`` of each value, where it formats ordinary numbers and text as JSON does."""
    if pa.types.is_list(values.type):
        distinct = pc.binary_join(values, "\0").dictionary_encode()
        lists: list[list[str]] = [text.split("\0") if text else [] for text in distinct.dictionary.to_pylist()]
        return pa.array([_encoded(format_one(texts)) for texts in lists], pa.binary()).take(distinct.indices)
    if values.type == pa.binary():
        cells, unusual = _joined(b'"', values, b'"'), pc.match_substring_regex(values, _NOT_PLAIN_TEXT)
    elif values.type == pa.bool_():
        cells, unusual = pc.if_else(values, _encoded(format_one(True)), _encoded(format_one(False))), None
    else:
        cells = values.cast(pa.string()).cast(pa.binary())
        unusual = _formatted_otherwise_by_arrow(values) if values.type == pa.float64() else None
    if unusual is not None and unusual.true_count:
        unusual = unusual.fill_null(False)
        distinct = values.filter(unusual).dictionary_encode()
        decoded = (os.fsdecode(each) if isinstance(each, bytes) else each for each in distinct.dictionary.to_pylist())
        replacements = pa.array([_encoded(format_one(value)) for value in decoded], pa.binary())
        cells = pc.replace_with_mask(cells, unusual, replacements.take(distinct.indices))
    return cells.fill_null(_encoded(format_one(None))) if cells.null_count else cells


def _formatted_otherwise_by_arrow(floats: pa.Array) -> pa.Array:
    """Return which floats Arrow may write unlike Python: the whole ones, and those that either gives an exponent.

    For all others, both write the shortest digits that read back as the same number.
    """
    sizes = np.abs(floats.to_numpy(zero_copy_only=False))
    alike = (sizes >= 1e-4) & (sizes < 1e9) & (sizes != np.floor(sizes))
    return pc.and_(~alike, floats.is_valid())


def _joined(*parts: pa.Array | bytes, separator: bytes = b"") -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _content(lines: pa.Array) -> memoryview:
    """Return the bytes of all values of a binary array, one after another, without a copy."""
    _, offsets, content = lines.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[lines.offset, lines.offset + len(lines)]]
    return memoryview(content)[start:end]
