"""Reads Parquet tables. Each row is an item, whose photo is in a column of bytes, or of paths or URLs.

``columns`` chooses the columns and names the rows, ``listing`` locates the rows, and ``cells`` streams their values.
They import pyarrow, so they are loaded with the first table.
"""

from collections.abc import Iterator

from gpu_hcp.core.urls import without_query
from gpu_hcp.readers.reader import Container, ContainerOptions, Item, Reader

ROW_BITS = 32
"""An item's ``offset`` is its row group's number, shifted left by this many bits, plus its position in that group."""


class ParquetReader(Reader):
    """An item's ``detail`` is the number of the image's column, negated less one if its URLs may not be fetched."""

    extensions = (".parquet",)
    holds_files = False
    is_costly_to_list = True
    read_ahead_bytes = 1 << 16  # A column's parts are far apart, and pyarrow buffers each of them itself.

    def list_items(self, container: Container) -> Iterator[Item]:
        from gpu_hcp.readers.parquet.listing import items_in

        return items_in(container)

    def read_item(self, container: str, version: int, item: Item) -> bytes:
        from gpu_hcp.readers.parquet.cells import image_at
        from gpu_hcp.readers.plain_files import read_plain_file

        image = image_at(container, version, item.offset, item.detail)
        return read_plain_file(image) if isinstance(image, str) else bytes(image)

    def key_of(self, name: str) -> str:
        return name

    def cache_key(self, container: str, options: ContainerOptions) -> list[object]:
        return [options.image_column, options.key_column]


def is_table(name: str) -> bool:
    """Return whether a path or URL has the extension of Parquet. A URL's query string is ignored."""
    return without_query(name).lower().endswith(ParquetReader.extensions)
