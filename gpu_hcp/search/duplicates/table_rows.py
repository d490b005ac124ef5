"""Reads what a table's row holds besides a picture. pyarrow is imported only with the first row."""

from functools import lru_cache

from xxhash import xxh3_128_hexdigest

from gpu_hcp.readers.containers import Member
from gpu_hcp.readers.parquet import ROW_BITS, ParquetReader
from gpu_hcp.readers.reader import ContainerOptions
from gpu_hcp.search.duplicates.metadata import Entry


def named_by(row: Member) -> str | None:
    """Return the path or URL that the row names, or None if it holds the image itself."""
    from gpu_hcp.readers.parquet.cells import image_at

    image = image_at(row.shard, row.shard_version, row.item.offset, row.item.detail)
    return image if isinstance(image, str) else None


def other_columns(row: Member, options: ContainerOptions) -> set[Entry]:
    """Return an entry for each of the row's values, such as a label or a caption, other than its image and its key."""
    group, position = divmod(row.item.offset, 1 << ROW_BITS)
    digests = _digests(row.shard, row.shard_version, group, options)
    return {Entry(f"a value in the column {name}", each[position]) for name, each in digests.items() if each[position]}


@lru_cache(maxsize=2)
def _digests(table: str, version: int, group: int, options: ContainerOptions) -> dict[str, list[str]]:
    """Return a hash of each value in a row group's other columns. That of a null is empty."""
    from gpu_hcp.readers.parquet.columns import columns_of, open_table

    with ParquetReader().open(table)[0] as stream:
        file = open_table(stream)
        columns, paths = columns_of(file, options, ()), [column.path for column in file.schema]
        own = {paths[leaf] for leaf in (columns.image, columns.key) if leaf is not None}
        own |= {path.removesuffix("bytes") + "path" for path in own if path.endswith(".bytes")}
        digests: dict[str, list[str]] = {}
        for leaf in (leaf for leaf, path in enumerate(paths) if path not in own):
            batches = file.reader.iter_batches(64, [group], [leaf], use_threads=False)
            values = (value for batch in batches for value in batch.column(0).to_pylist())
            digests[paths[leaf]] = [
                "" if value is None else xxh3_128_hexdigest(ascii(value).encode()) for value in values
            ]
    return digests
