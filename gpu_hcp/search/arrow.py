"""Converts an index's rows to Arrow record batches, with one row for each photo."""

import codecs
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches

import pyarrow as pa
import pyarrow.compute as pc

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.file_names import spellings
from gpu_hcp.index.exported_photos import tag_columns
from gpu_hcp.index.schema import FIELD_COLUMNS, SCHEMA, table_columns
from gpu_hcp.model.tags import TagChoice
from gpu_hcp.search.photo_columns import PhotoBlock, PhotoColumns

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), list: pa.list_(pa.string())}
FIELD_TYPES = {name: _ARROW_TYPES[field.value_type] for name, field in SCHEMA.items()}
FIELD_TYPES |= dict.fromkeys(("width", "height"), pa.int32())
TYPES = {
    **{name: FIELD_TYPES.get(name, pa.string()) for name in table_columns()},
    "tags": pa.list_(pa.struct([("concept", pa.string()), ("score", pa.float64())])),
    "image_bytes": pa.binary(),
}
COLUMNS = *TYPES, "embedding", "change"
_NAMES_ARE_UTF8 = codecs.lookup(sys.getfilesystemencoding()).name == "utf-8"


def checked_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns without repeats. Raise UsageError if one is unknown, or if there are none."""
    for column in columns:
        if column not in COLUMNS:
            hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(str(column), COLUMNS, 1))
            raise UsageError(f"there is no column {column!r}.{hint} The columns: {', '.join(COLUMNS)}")
    if not columns:
        raise UsageError(f"no column was asked for. The columns: {', '.join(COLUMNS)}")
    return list(dict.fromkeys(columns))


def stored_for(columns: Sequence[str], choice: TagChoice) -> list[str]:
    """Return the stored columns that are needed to make the output ``columns``."""
    stored = list(FIELD_COLUMNS)
    if "tags" in columns:
        stored += tag_columns(choice)
    if "embedding" in columns:
        stored.append("embedding")
    return stored


def fields_for(columns: Sequence[str]) -> list[str]:
    """Return the fields of a ``PhotoBlock`` that are needed to make the output ``columns``."""
    return ["image", *(name for name in columns if name not in ("image", "image_bytes", "tags"))]


def reader_of(photos: PhotoColumns, columns: Sequence[str], width: int, generation: int) -> pa.RecordBatchReader:
    """Return a reader that converts the photos as it is consumed. ``width`` is the length of an embedding."""
    types = TYPES | {"embedding": pa.list_(pa.float32(), width), "change": pa.string()}
    schema = pa.schema([(column, types[column]) for column in columns], {"generation": str(generation)})
    names = concept_names(photos)

    def batches() -> Iterator[pa.RecordBatch]:
        for block in photos.blocks:
            arrays = typed_fields(block, types)
            if block.tags is None:
                arrays["tags"] = pa.nulls(len(block.fields), types["tags"])
            else:
                tags = pa.StructArray.from_arrays(
                    [names.take(block.tags.concepts), block.tags.scores], ["concept", "score"]
                )
                arrays["tags"] = pa.ListArray.from_arrays(block.tags.offsets, tags)
            yield pa.record_batch([arrays[name] for name in columns], schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def concept_names(photos: PhotoColumns) -> pa.Array:
    """Return the model's concepts as valid text."""
    return pa.array([spellings(concept)[0] for concept in photos.concepts], pa.string())


def typed_fields(block: PhotoBlock, types: dict[str, pa.DataType]) -> dict[str, pa.Array]:
    """Convert a block's fields to their ``types``, and add ``image_bytes``.

    A name that is not valid UTF-8 gets a printable spelling, and ``image_bytes`` then has the image's exact bytes.
    """
    arrays = {}
    for name, column in zip(block.fields.schema.names, block.fields.columns, strict=True):
        if column.type == pa.null():
            arrays[name] = pa.nulls(len(column), types[name])
        elif name == "image":
            arrays["image"], arrays["image_bytes"] = _spellings(column)
        else:
            arrays[name] = _spellings(column)[0] if column.type == pa.binary() else column.cast(types[name], safe=False)
    return arrays


def _spellings(names: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the ``spellings`` of names that are in the file system's encoding, as a string and a binary array."""
    no_bytes = pa.nulls(len(names), pa.binary())
    if _NAMES_ARE_UTF8:
        with suppress(pa.ArrowInvalid):
            return names.cast(pa.string()), no_bytes
    not_ascii = pc.match_substring_regex(names, r"[^\x00-\x7f]").fill_null(False)
    spelled = [spellings(os.fsdecode(name)) for name in names.filter(not_ascii).to_pylist()]
    texts, exact = (pa.array([pair[part] for pair in spelled], pa.binary()) for part in range(2))
    return (
        pc.replace_with_mask(names, not_ascii, texts).cast(pa.string()),
        pc.replace_with_mask(no_bytes, not_ascii, exact),
    )
