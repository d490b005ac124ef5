"""Converts an index's rows to Arrow record batches, with one row for each photo."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

import numpy as np
import pyarrow as pa

from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.file_names import spellings
from gpu_hcp.index.exported_photos import chosen_tags, tag_columns
from gpu_hcp.index.schema import FIELD_COLUMNS, SCHEMA, table_columns
from gpu_hcp.model.tags import TagChoice
from gpu_hcp.readers import member_key
from gpu_hcp.search.listing import Block

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
FIELD_TYPES = {name: _ARROW_TYPES[field.value_type] for name, field in SCHEMA.items()}
FIELD_TYPES |= dict.fromkeys(("width", "height"), pa.int32())
TYPES = {
    **{name: FIELD_TYPES.get(name, pa.string()) for name in table_columns()},
    "tags": pa.list_(pa.struct([("concept", pa.string()), ("score", pa.float64())])),
    "image_bytes": pa.binary(),
}
COLUMNS = *TYPES, "embedding", "change"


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


def reader_of(
    blocks: Iterable[Block],
    columns: Sequence[str],
    concepts: Sequence[str],
    choice: TagChoice,
    width: int,
    generation: int,
) -> pa.RecordBatchReader:
    """Return a reader that converts the blocks as it is consumed. ``width`` is the length of an embedding."""
    types = TYPES | {"embedding": pa.list_(pa.float32(), width), "change": pa.string()}
    schema = pa.schema([(column, types[column]) for column in columns], {"generation": str(generation)})
    names = pa.array(concepts, pa.string())

    def batches() -> Iterator[pa.RecordBatch]:
        for rows, changes in blocks:
            values: dict = {name: field.values(rows) for name, field in SCHEMA.items() if name in ("image", *columns)}
            values |= {"change": changes, "key": map(member_key, values["image"]) if "key" in columns else ()}
            arrays = _arrays(values, types, columns)
            if "tags" in columns and "score" in rows:
                chosen, scores, counts = chosen_tags(rows, choice)
                tags = pa.StructArray.from_arrays([names.take(chosen), scores.astype(float)], ["concept", "score"])
                arrays["tags"] = pa.ListArray.from_arrays(np.append(0, counts.cumsum()).astype(np.int32), tags)
            if "embedding" in columns and "embedding" in rows:
                flat = pa.array(rows.embedding.ravel()).cast(pa.float32())
                arrays["embedding"] = pa.FixedSizeListArray.from_arrays(flat, width)
            ordered = [arrays.get(field.name) or pa.nulls(len(rows), field.type) for field in schema]
            yield pa.record_batch(ordered, schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _arrays(values: dict, types: dict[str, pa.DataType], columns: Sequence[str]) -> dict[str, pa.Array]:
    """Convert the columns' values to Arrow arrays.

    A text column with a name that is not valid UTF-8 gets a printable spelling, and the exact bytes go to
    ``NAME_bytes``.
    """
    arrays = {}
    for name in {"image", *columns} & values.keys():
        column = list(values[name])
        try:
            arrays[name] = pa.array(column, types[name])
        except UnicodeEncodeError:
            texts, exact = zip(*map(spellings, column), strict=True)
            arrays |= {name: pa.array(texts, pa.string()), f"{name}_bytes": pa.array(exact, pa.binary())}
    return arrays
