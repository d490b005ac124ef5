"""Opens a Parquet table, chooses its columns of images and of keys, and names its rows."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_hcp.core.errors import InputError, cause_of
from gpu_hcp.decode.decoder import open_header
from gpu_hcp.decode.quiet import quietly
from gpu_hcp.readers.reader import ContainerOptions

_BYTES_NAMES = ("image", "img", "jpg", "jpeg", "png", "webp")
_LOCATION_NAMES = ("image", "image_url", "image_path", "url", "path", "file_name", "filename", "file_path", "filepath")
_KEY_NAMES = ("key", "__key__", "id")
_BUFFER_BYTES = 1 << 22
_SAMPLED_ROWS = 8
_TEXTS_AT_ONCE = 4096


class TableColumns(NamedTuple):
    """The columns to read, as positions among the file's leaf columns: a struct counts once for each of its fields."""

    image: int | None
    """None if the schema shows no images."""
    holds_bytes: bool
    """Whether the images are in the table. Otherwise it has their paths or URLs."""
    is_declared: bool
    """Whether the user or the schema says that these are images, so that it is no guess from the column's name."""
    key: int | None
    """None if rows are named by their numbers."""


@contextmanager
def table_errors() -> Iterator[None]:
    """Turn pyarrow's errors into InputError. It reports damage as an OSError too, but one without an errno."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InputError(f"the Parquet file is cut short or damaged: {cause_of(error)}") from None


def open_table(stream: IO[bytes]) -> pq.ParquetFile:
    """Read a table's footer. Its columns are then read through a small buffer, however large its row groups are."""
    if stream.read(4) != b"PAR1":
        raise InputError("not a Parquet file, or an encrypted one")
    with table_errors():
        return pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)


def columns_of(table: pq.ParquetFile, options: ContainerOptions, required: Sequence[str] = ()) -> TableColumns:
    """Choose the columns that the options name, or else those that the schema shows.

    Raise InputError if the choice is ambiguous, or if a column that is ``required`` is missing.
    """
    leaves, names = _leaves(table), table.schema_arrow.names
    for name in required:
        if name not in names and name not in leaves:
            raise InputError(f"it has no column {name!r}. Its columns: {', '.join(names)}")
    key = _key_column(leaves, names, options.key_column)
    if (given := options.image_column) and (given in names or given in leaves):
        if not (image := _image_leaf(table, leaves, given)):
            raise InputError(f"the column {given!r} holds neither one image in each row, nor one path or URL")
        return TableColumns(*image, True, key)
    images = {name: image for name in names if (image := _image_leaf(table, leaves, name))}
    declared = [name for name in images if _holds_images(table, name, *images[name], name not in leaves)]
    guessed = [name for name, (_, holds_bytes) in images.items() if name.lower() in _LOCATION_NAMES and not holds_bytes]
    candidates = declared or guessed
    if len(candidates) > 1 and "image" not in candidates:
        if declared:
            raise InputError(f"it has several columns of images ({', '.join(declared)}). Give one as --image-column")
        candidates = []
    if not candidates:
        if b'"_type": "Image"' in (table.metadata.metadata or {}).get(b"huggingface", b""):
            raise InputError("its images are in lists or structs. Give each a row, or name a field as --image-column")
        return TableColumns(None, False, False, key)
    return TableColumns(*images["image" if "image" in candidates else candidates[0]], bool(declared), key)


def row_names(table: pq.ParquetFile, columns: TableColumns) -> Iterator[str]:
    """Yield each row's key as text, or else its number from 0. A row whose key is null or empty gets ``#NUMBER``.

    ``containers.distinct_names`` then tells repeated keys apart.
    """
    if columns.key is None:
        yield from map(str, range(table.metadata.num_rows))
        return
    for number, key in enumerate(values_of(table, columns.key)):
        yield os.fsdecode(_as_text(key).replace("\0", "\\0").encode()) or f"#{number}"


def _as_text(key: object) -> str:
    if isinstance(key, bytes):
        text = key.decode(errors="surrogateescape")
        return text if text.isprintable() else key.hex()
    if isinstance(key, float) and key.is_integer():  # pandas stores whole numbers as floats once one is missing.
        return str(int(key))
    return "" if key is None else str(key)


def values_of(table: pq.ParquetFile, leaf: int) -> Iterator[Any]:
    """Yield every value of a leaf column of short values."""
    for array in arrays_of(table, leaf, range(table.num_row_groups), _TEXTS_AT_ONCE):
        with table_errors():
            values = array.to_pylist()
        yield from values


def arrays_of(table: pq.ParquetFile, leaf: int, row_groups: Sequence[int], rows: int) -> Iterator[pa.Array]:
    """Stream a leaf column of those row groups, at most ``rows`` values at a time."""
    with table_errors():
        for batch in table.reader.iter_batches(rows, row_groups, [leaf], use_threads=False):
            array = batch.column(0)
            while isinstance(array, pa.ExtensionArray | pa.StructArray) and array.type != pa.uuid():
                array = array.storage if isinstance(array, pa.ExtensionArray) else array.flatten()[0]
            yield array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def _leaves(table: pq.ParquetFile) -> dict[str, int]:
    """Return the position of each leaf column that has one value in each row, by its dotted path."""
    schema = table.schema
    columns = map(schema.column, range(len(schema)))
    return {column.path: leaf for leaf, column in enumerate(columns) if not column.max_repetition_level}


def _key_column(leaves: dict[str, int], names: list[str], given: str | None) -> int | None:
    if given in names and given not in leaves:
        raise InputError(f"the column {given!r} cannot name the rows, as it has several values in each")
    return next((leaves[name] for name in (given, *_KEY_NAMES) if name in leaves), None)


def _image_leaf(table: pq.ParquetFile, leaves: dict[str, int], name: str) -> tuple[int, bool] | None:
    """Return the leaf that a column's images would be read from and whether it holds bytes, or None if there is none.

    Hugging Face's images are structs of ``bytes`` and ``path``. If all bytes are null, the paths are the images.
    """
    content, path = leaves.get(f"{name}.bytes"), leaves.get(f"{name}.path")
    has_only_paths = path is not None and (content is None or _is_all_null(table, content))
    leaf = path if has_only_paths else leaves.get(name, content)
    if leaf is None or table.schema.column(leaf).physical_type != "BYTE_ARRAY":
        return None
    return leaf, table.schema.column(leaf).logical_type.type != "STRING"


def _holds_images(table: pq.ParquetFile, name: str, leaf: int, holds_bytes: bool, is_struct: bool) -> bool:
    """Return whether a column is one of images: by Hugging Face's features, its type and name, or its first values."""
    if feature := _feature_type(table, name):
        return feature == "Image"
    if name.lower() in _BYTES_NAMES and (holds_bytes or is_struct):
        return True
    if not holds_bytes:
        return False
    sample = next(arrays_of(table, leaf, range(table.num_row_groups), _SAMPLED_ROWS), pa.nulls(0))
    return any(map(_is_image, sample.drop_null().to_pylist()))


def _feature_type(table: pq.ParquetFile, name: str) -> str | None:
    """Return a column's type in Hugging Face's metadata, such as ``Image`` or ``Audio``, unless it is a plain value."""
    with suppress(KeyError, TypeError, ValueError):
        feature = json.loads(table.metadata.metadata[b"huggingface"])["info"]["features"][name]["_type"]
        return None if feature == "Value" else feature
    return None


def _is_image(content: bytes) -> bool:
    with suppress(Exception), quietly:  # Other data makes Pillow raise errors of almost every type.
        return open_header(io.BytesIO(content)) is not None
    return False


def _is_all_null(table: pq.ParquetFile, leaf: int) -> bool:
    """Return whether the footer's statistics say that a leaf column has no value, or its type is Arrow's null."""
    if table.schema.column(leaf).physical_type != "BYTE_ARRAY":
        return True
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    counts = ((group.column(leaf).statistics, group.num_rows) for group in groups if group.num_rows)
    return all(statistics is not None and statistics.null_count == rows for statistics, rows in counts)
