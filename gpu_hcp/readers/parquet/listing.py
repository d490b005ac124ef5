"""Lists a table's rows from its footer and its keys, without reading the images in it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat

from xxhash import xxh3_64_intdigest

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.store import Stamp, Store
from gpu_hcp.core.urls import is_http, is_url
from gpu_hcp.readers.parquet import ROW_BITS
from gpu_hcp.readers.parquet.cells import location_of
from gpu_hcp.readers.parquet.columns import TableColumns, columns_of, open_table, row_names, values_of
from gpu_hcp.readers.reader import Container, Item, NoPhotosError


def items_in(container: Container) -> Iterator[Item]:
    """Yield an item for each row. Raise NoPhotosError for a table that holds other data."""
    table = open_table(container.stream)
    if not container.is_named and _is_own_export(table.schema_arrow.names):
        raise NoPhotosError("a table of gpu-hcp's results")
    columns = columns_of(table, container.options, container.required_columns)
    column = _checked_image_column(container, columns, table.schema_arrow.names)
    if columns.holds_bytes:
        # Adding the column makes the rows change when another column is chosen.
        stamps: Iterator[Stamp] = repeat(Stamp(container.stamp.size, (container.stamp.version + column) % 2**63))
    else:
        container.refers_to_files = True
        stamps = (_stamp_of(container.location, value) for value in values_of(table, column))
    may_fetch = not columns.holds_bytes and (container.is_named or container.options.image_column is not None)
    sizes = (table.metadata.row_group(group).num_rows for group in range(table.num_row_groups))
    offsets = (group << ROW_BITS | row for group, size in enumerate(sizes) for row in range(size))
    for name, offset, (size, version) in zip(row_names(table, columns), offsets, stamps, strict=False):
        container.keep_alive()
        yield Item(name, offset, size, column if may_fetch else ~column, version)


def _is_own_export(names: list[str]) -> bool:
    return {"image", "image_bytes"} <= set(names) and not {"rank", "tags", "group"}.isdisjoint(names)


def _checked_image_column(container: Container, columns: TableColumns, names: list[str]) -> int:
    """Return the column of images, if the table is one to read.

    Folders of photos often hold tables about them, such as exported tags, or the list of URLs that img2dataset writes
    beside each tar shard. So a column of paths or URLs is used only if the user has named the table or the column.
    """
    if columns.image is not None and columns.is_declared:
        return columns.image
    if not container.is_named:
        raise NoPhotosError("a table with no images in it")
    location = container.location
    if not is_http(location) and Store.stamp(os.path.splitext(location)[0] + ".tar").size > 0:
        raise NoPhotosError("a table about the tar shard beside it")
    if columns.image is None:
        raise InputError(
            f"its schema does not tell where the images are. Give --image-column one of: {', '.join(names)}"
        )
    return columns.image


def _stamp_of(table: str, value: str | None) -> Stamp:
    """Return the stamp of the file that a row names.

    A request for each URL would take as long as fetching them, so a URL's stamp is a hash of the URL itself.
    """
    with suppress(InputError):  # The row fails when it is read.
        if not is_url(location := location_of(table, value)):
            return Store.stamp(location)
        value = location
    digest = xxh3_64_intdigest((value or "").encode(errors="replace"))
    return Stamp(1 + (digest >> 24), digest >> 1)
