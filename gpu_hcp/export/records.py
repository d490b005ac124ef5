"""Streams records into a JSON Lines, CSV, Parquet or JSON file, which appears whole or not at all."""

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
BOX_COLUMNS = ("box_x", "box_y", "box_width", "box_height")
"""A tag's box in a table, where they come last."""
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
_CSV_ROWS_AT_ONCE = 1024


def json_line(record: Any) -> str:
    """Pure ASCII, so that it means the same in any locale and a name that is not UTF-8 survives."""
    return json.dumps(record)


def write_records(
    path: StrPath, records: Iterable[Record], columns: Sequence[str], paths: Sequence[str] = PATH_COLUMNS
) -> None:
    """The extension picks the format. CSV and Parquet have ``columns``, of which ``paths`` name files."""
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
    """One row a tag; a record with no tags still gets one. Tags fill the columns rank, concept and score."""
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
        inert = [_inert(values, "./" if column in paths else "'") for column, values in cells]
        text = io.StringIO()
        # All text is quoted, or a spreadsheet that splits at semicolons would find a formula in "a;=1+1".
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*inert, strict=True))
        stream.write(text.getvalue().encode(errors="surrogateescape"))


def _inert(values: Sequence[Any], prefix: str) -> Sequence[Any]:
    """Text that a spreadsheet would run gets a prefix: ``./`` for a path, which then still opens."""
    formulas = {value for value in set(values) if isinstance(value, str) and _FORMULA.match(value)}
    return [prefix + value if value in formulas else value for value in values] if formulas else values
