"""Writes rows as Parquet, a row group at a time."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

ROWS_A_GROUP = 65_536
_NUMBERS = {
    **dict.fromkeys(("rank", "width", "height", "box_x", "box_y", "box_width", "box_height"), pa.int32()),
    **dict.fromkeys(("images", "predicted"), pa.int64()),
    **dict.fromkeys(
        ("score", "distance", "latitude", "longitude", "precision", "recall", "average_precision"), pa.float64()
    ),
}


def write_parquet(stream: BinaryIO, rows: Iterator[list[Any]], columns: Sequence[str]) -> None:
    """Parquet's text must be UTF-8, so a file name that is not has its bytes in ``image_bytes``."""
    schema = pa.schema([(column, _NUMBERS.get(column, pa.string())) for column in columns])
    if "image" in columns:
        schema = schema.append(pa.field("image_bytes", pa.binary()))
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        while group := list(islice(rows, ROWS_A_GROUP)):
            arrays = {"image_bytes": pa.nulls(len(group), pa.binary())}
            for column, values in zip(columns, zip(*group, strict=True), strict=True):
                try:
                    arrays[column] = pa.array(values, schema.field(column).type)
                except UnicodeEncodeError:
                    spellings = [_spellings(value) for value in values]
                    arrays[column] = pa.array([text for text, _ in spellings], pa.string())
                    arrays[f"{column}_bytes"] = pa.array([exact for _, exact in spellings], pa.binary())
            writer.write_table(pa.table([arrays[name] for name in schema.names], schema=schema))


def _spellings(name: str | None) -> tuple[str | None, bytes | None]:
    """The name as valid text, and its bytes if that text is not exact."""
    if name is None:
        return None, None
    exact = name.encode(errors="surrogateescape")
    text = exact.decode(errors="backslashreplace")
    return text, None if text == name else exact
