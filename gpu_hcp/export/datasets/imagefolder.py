"""Writes the metadata of a Hugging Face imagefolder.

It is Parquet, which states its types. From JSON Lines the ``datasets`` library guesses them by the first rows, and so
fails if those have no tags, or turns a tag such as ``2024-06-30`` into a date.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_hcp.core.file_names import spellings
from gpu_hcp.export.datasets.image_files import ImageFile
from gpu_hcp.export.datasets.new_folder import synced_file
from gpu_hcp.export.records import Record
from gpu_hcp.index.exported_photos import IndexedPhoto

METADATA = "metadata.parquet"
_ROWS_PER_GROUP = 4096
# A column named "image" would clash with the one that the library makes, and train reads "path" and "keywords".
_COLUMNS = {
    "file_name": pa.string(),
    "tags": pa.list_(pa.string()),
    "scores": pa.list_(pa.float32()),
    "width": pa.int32(),
    "height": pa.int32(),
    "source": pa.string(),
    "content_hash": pa.string(),
}
_OBJECTS = {"objects": pa.struct({"bbox": pa.list_(pa.list_(pa.float32())), "category": pa.list_(pa.string())})}


def write_metadata(folder: Path, photos: Iterator[tuple[IndexedPhoto, ImageFile]], boxes: bool) -> None:
    """Write a row for each photo. With ``boxes``, the rows have ``objects``, as the library's detection sets do."""
    schema = pa.schema(_COLUMNS | _OBJECTS if boxes else _COLUMNS)
    with synced_file(folder / METADATA) as stream, pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        while rows := [_row(photo, file) for photo, file in islice(photos, _ROWS_PER_GROUP)]:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _row(photo: IndexedPhoto, file: ImageFile) -> Record:
    concepts = [tag.concept for tag in photo.tags]
    row = {
        "file_name": file.name,
        "tags": concepts,
        "scores": [tag.score for tag in photo.tags],
        "width": file.size[0],
        "height": file.size[1],
        "source": spellings(photo.image)[0],
        "content_hash": photo.content_hash,
    }
    if photo.boxes is None or photo.size is None:
        return row
    across, down = file.size[0] / photo.size[0], file.size[1] / photo.size[1]
    boxes = [[x * across, y * down, width * across, height * down] for x, y, width, height in photo.boxes]
    return row | {"objects": {"bbox": boxes, "category": concepts}}
