"""Writes rows as Parquet, a row group at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_hcp.core.file_names import spellings
from gpu_hcp.search.arrow import FIELD_TYPES

ROWS_PER_GROUP = 65_536
_COLUMN_TYPES = {
    **dict.fromkeys(("rank", "box_x", "box_y", "box_width", "box_height"), pa.int32()),
    **dict.fromkeys(("images", "predicted", "group", "bytes"), pa.int64()),
    **dict.fromkeys(("keep", "confident"), pa.bool_()),
    **dict.fromkeys(("score", "distance", "precision", "recall", "average_precision"), pa.float64()),
    **FIELD_TYPES,
}


def write_parquet(stream: BinaryIO, rows: Iterator[list[Any]], columns: Sequence[str]) -> None:
    """Write rows that have a value for each of ``columns``.

    Parquet text must be UTF-8, so a file name that is not also has its exact bytes in the column ``image_bytes``.
    """
    schema = pa.schema([(column, _COLUMN_TYPES.get(column, pa.string())) for column in columns])
    if "image" in columns:
        schema = schema.append(pa.field("image_bytes", pa.binary()))
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        while group := list(islice(rows, ROWS_PER_GROUP)):
            arrays = {"image_bytes": pa.nulls(len(group), pa.binary())}
            for column, values in zip(columns, zip(*group, strict=True), strict=True):
                try:
                    arrays[column] = pa.array(values, schema.field(column).type)
                except UnicodeEncodeError:
                    spelled = list(map(spellings, values))
                    arrays[column] = pa.array([text for text, _ in spelled], pa.string())
                    arrays[f"{column}_bytes"] = pa.array([exact for _, exact in spelled], pa.binary())
            writer.write_table(pa.table([arrays[name] for name in schema.names], schema=schema))


def write_batches(stream: BinaryIO, reader: pa.RecordBatchReader, advance: Callable[[int], object]) -> None:
    """Write Arrow batches, and call ``advance`` with each one's row count.

    Only text columns are dictionary-encoded, since embeddings gain nothing from it.
    """
    text_columns = [field.name for field in reader.schema if field.type == pa.string()]
    with pq.ParquetWriter(stream, reader.schema, compression="zstd", use_dictionary=text_columns) as writer:
        for batch in reader:
            writer.write_batch(batch)
            advance(len(batch))
