"""Writes rows as Parquet, a row group at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_hcp.core.file_names import spellings
from gpu_hcp.export.background import prefetched
from gpu_hcp.export.records import TAG_COLUMNS
from gpu_hcp.export.tag_rows import tag_rows
from gpu_hcp.search.arrow import FIELD_TYPES, concept_names, typed_fields
from gpu_hcp.search.photo_columns import PhotoColumns

ROWS_PER_GROUP = 65_536
_BLOCKS_AHEAD = 4
"""About a row group's worth, so that reading need not pause while one is written."""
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
    schema = _schema_of(columns)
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


def write_tag_table(stream: BinaryIO, photos: PhotoColumns) -> None:
    """Write a row for each tag, as ``write_parquet`` would. The photos' first field must be ``image``."""
    schema = _schema_of([*TAG_COLUMNS, *photos.names[1:]])
    types, concepts = dict(zip(schema.names, schema.types, strict=True)), concept_names(photos)

    def batches() -> Iterator[pa.RecordBatch]:
        for block in prefetched(photos.blocks, _BLOCKS_AHEAD):
            fields = typed_fields(block, types)
            for rows in tag_rows(block, ROWS_PER_GROUP):
                arrays = {name: column.take(rows.photo) for name, column in fields.items()}
                arrays |= {"rank": rows.rank, "concept": concepts.take(rows.concept), "score": rows.score}
                yield pa.record_batch([arrays[name] for name in schema.names], schema)

    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for group in _row_groups(batches(), schema):
            writer.write_table(group)


def write_batches(stream: BinaryIO, reader: pa.RecordBatchReader, advance: Callable[[int], object]) -> None:
    """Write Arrow batches, and call ``advance`` with each one's row count.

    Only text columns are dictionary-encoded, since embeddings gain nothing from it.
    """
    text_columns = [field.name for field in reader.schema if field.type == pa.string()]
    with pq.ParquetWriter(stream, reader.schema, compression="zstd", use_dictionary=text_columns) as writer:
        for batch in prefetched(iter(reader)):
            writer.write_batch(batch)
            advance(len(batch))


def _schema_of(columns: Sequence[str]) -> pa.Schema:
    schema = pa.schema([(column, _COLUMN_TYPES.get(column, pa.string())) for column in columns])
    return schema.append(pa.field("image_bytes", pa.binary())) if "image" in columns else schema


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield the batches' rows as tables of ``ROWS_PER_GROUP`` rows, and then any that are left."""
    waiting = pa.Table.from_batches([], schema)
    for batch in batches:
        waiting = pa.Table.from_batches([*waiting.to_batches(), batch])
        while len(waiting) >= ROWS_PER_GROUP:
            yield waiting.slice(0, ROWS_PER_GROUP)
            waiting = waiting.slice(ROWS_PER_GROUP)
    if len(waiting):
        yield waiting
