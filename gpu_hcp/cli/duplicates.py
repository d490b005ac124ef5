"""The ``gpu-hcp duplicates`` command, which lists groups of copies in an index."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

import gpu_hcp
from gpu_hcp.cli import filters, options, output
from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import table

SUMMARY = "find equal files, and copies that were resized, re-encoded, brightened or slightly cropped"
EXAMPLES = """\
It never deletes anything. A file whose "keep" is false can be deleted, and nothing is lost.

examples:
  gpu-hcp duplicates photos.idx --out duplicates.html
  gpu-hcp duplicates photos.idx --under photos/2024 --out duplicates.csv
  gpu-hcp duplicates photos.idx --prefer photos/originals
  gpu-hcp duplicates photos.idx --similar --out similar.html
"""
_COLUMNS = ("group", "image", "distance", "keep")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    what = "from 0, for equal bytes alone, to 0.5 (default 0.2, or 0.3 with --similar)"
    parser.add_argument("--max-distance", type=options.fraction, metavar="X", help=what)
    what = "keep the file from this folder, if the group has one there; can be repeated, and earlier ones come first"
    parser.add_argument("--prefer", action="append", default=[], metavar="DIR", help=what)
    what = "also list photos that are alike without being copies, such as bursts; their keep is null"
    parser.add_argument("--similar", action="store_true", help=what)
    options.add_out(parser)
    filters.add_filters(parser)


def run(args: Namespace) -> int:
    options.check_out(args.out, [])
    filter_options = filters.filters_of(args)
    index = gpu_hcp.Index.open(args.index, verify=False)
    found = index.duplicates(
        args.max_distance, prefer=args.prefer, similar=args.similar, progress=not args.quiet, **filter_options
    )
    records = output.with_key(output.record_of(duplicate, *_COLUMNS) for duplicate in found)
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.duplicates import write_duplicates

        write_duplicates(args.out, records, index.listings)
        output.note_written(args)
    else:
        output.show_records(args, records, _table, (*_COLUMNS, *output.field_columns(), "bytes", "reason"))
    groups = found[-1].group if found else 0
    deletable_sizes = [duplicate.bytes for duplicate in found if duplicate.keep is False]
    output.note(
        args,
        f"groups: {groups}; files that can be deleted: {len(deletable_sizes)} ({sum(deletable_sizes) / 1e6:,.1f} MB)",
    )
    return output.code_after_reading(index)


def _table(records: Iterable[Record]) -> Iterable[str]:
    def row(record: Record) -> list[object]:
        size = f"{record['width']}x{record['height']}" if record["width"] else record["width"]
        keep = {True: "yes", False: "no", None: None}[record["keep"]]
        return [record["group"], keep, record["distance"], size, record["bytes"], record["image"], record["reason"]]

    return table(map(row, records), ("group", "keep", "distance", "size", "bytes", "image", "reason"))
