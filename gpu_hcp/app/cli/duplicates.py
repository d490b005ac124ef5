"""``gpu-hcp duplicates``"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

import gpu_hcp
from gpu_hcp.app.cli import filters, options, output
from gpu_hcp.exports.records import Record
from gpu_hcp.exports.terminal import table

SUMMARY = "find equal files, and copies that were resized, re-encoded, brightened or slightly cropped"
EXAMPLES = """\
It never deletes anything.

examples:
  gpu-hcp duplicates photos.idx --out duplicates.html
  gpu-hcp duplicates photos.idx --under photos/2024 --out duplicates.csv
  gpu-hcp duplicates photos.idx --max-distance 0
"""
_COLUMNS = ("group", "image", "distance", "keep")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    what = "from 0, for equal bytes alone, to 0.5 (default 0.16)"
    parser.add_argument("--max-distance", type=options.fraction, metavar="X", help=what)
    options.add_out(parser)
    filters.add_filters(parser)


def run(args: Namespace) -> int:
    options.check_out(args.out, [])
    chosen = filters.filters_of(args)
    index = gpu_hcp.Index.open(args.index, verify=False)
    found = index.duplicates(args.max_distance, progress=not args.quiet, **chosen)
    records = output.with_key(map(vars, found))
    if output.wants(args, ".html"):
        from gpu_hcp.app.pages.duplicates import write_duplicates

        write_duplicates(args.out, records)
        output.note_written(args)
    else:
        output.show_records(args, records, _table, _COLUMNS + output.field_columns())
    groups = found[-1].group if found else 0
    output.note(args, f"groups: {groups}; photos besides those to keep: {len(found) - groups}")
    return output.code_after_reading(index)


def _table(records: Iterable[Record]) -> Iterable[str]:
    def row(record: Record) -> list[object]:
        size = record["width"] and f"{record['width']}x{record['height']}"
        return [record["group"], "keep" if record["keep"] else record["distance"], size, record["image"]]

    return table(map(row, records), ("group", "distance", "size", "image"))
