"""Streams records into a JSON Lines, CSV, Parquet or JSON file, which is replaced atomically."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from gpu_hcp.core.files import StrPath, replacing

Record = dict[str, Any]

PATH_COLUMNS = ("image", "query", "root", "path")
TAG_COLUMNS = ("image", "rank", "concept", "score")
"""The first columns of a table of tags."""
BOX_COLUMNS = ("box_x", "box_y", "box_width", "box_height")
"""The columns of a tag's box. They come last in a table."""
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
_CSV_ROWS_AT_ONCE = 1024
_LIST_SEPARATOR = "; "


def json_line(record: Any) -> str:
    """Encode a record as ASCII JSON, which reads the same in any locale and preserves names that are not UTF-8."""
    return json.dumps(record)


def csv_cell(value: str | float | list[str] | None, is_path: bool = False) -> str:
    """Format one value as ``write_records`` does in a CSV file."""
    value = _LIST_SEPARATOR.join(value) if isinstance(value, list) else value
    if value is None or isinstance(value, str):
        (text,) = _escape_formulas([value or ""], is_path)
        return '"' + text.replace('"', '""') + '"'
    return str(value)


def write_records(
    path: StrPath, records: Iterable[Record], columns: Sequence[str], paths: Sequence[str] = PATH_COLUMNS
) -> None:
    """Write records in the format that the extension of ``path`` names.

    CSV and Parquet files have the given ``columns``. Those among ``paths`` hold file names.
    """
    suffix = Path(path).suffix.lower()
    with replacing(path) as stream:
        if suffix == ".csv":
            _write_csv(stream, _rows(records, columns), columns, paths)
        elif suffix == ".parquet":
            from gpu_hcp.export.parquet import write_parquet

            write_parquet(stream, _rows(records, columns), columns)
        elif suffix == ".json":
            stream.write(json.dumps(list(records), indent=1).encode() + b"\n")
        else:
            stream.writelines(json_line(record).encode() + b"\n" for record in records)


def _rows(records: Iterable[Record], columns: Sequence[str]) -> Iterator[list[Any]]:
    """Yield a row for each tag, which fills the columns rank, concept and score. A record with no tags gets one row."""
    start = columns.index("rank") if "rank" in columns else 0
    for record in records:
        row = list(map(record.get, columns))
        if not record.get("tags"):
            yield row
            continue
        before, after = row[:start], row[start + 3 :]
        for rank, tag in enumerate(record["tags"], start=1):
            rest = [*after[: -len(BOX_COLUMNS)], *tag["box"]] if "box" in tag else after
            yield [*before, rank, tag["concept"], tag["score"], *rest]


def _write_csv(stream: BinaryIO, rows: Iterator[list[Any]], columns: Sequence[str], paths: Sequence[str]) -> None:
    stream.write(",".join(columns).encode() + b"\r\n")
    while block := list(islice(rows, _CSV_ROWS_AT_ONCE)):
        cells = zip(columns, zip(*block, strict=True), strict=True)
        escaped = [_escape_formulas(values, column in paths) for column, values in cells]
        text = io.StringIO()
        # All text is quoted, or a spreadsheet that splits at semicolons would find a formula in "a;=1+1".
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*escaped, strict=True))
        stream.write(text.getvalue().encode(errors="surrogateescape"))


def _escape_formulas(values: Sequence[Any], are_paths: bool) -> Sequence[Any]:
    """Put ``'`` before any text that a spreadsheet would run as a formula, or ``./`` so that a path stays valid.

    A list becomes one text first.
    """
    if list in map(type, values):
        values = [_LIST_SEPARATOR.join(value) if isinstance(value, list) else value for value in values]
    prefix = "./" if are_paths else "'"
    formulas = {value for value in set(values) if isinstance(value, str) and _FORMULA.match(value)}
    return [prefix + value if value in formulas else value for value in values] if formulas else values
