"""The ``gpu-hcp duplicates`` command, which lists groups of copies in an index."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from functools import partial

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
  gpu-hcp duplicates train.idx --against test.idx --similar --out leaks.csv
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
    what = "list only groups with photos of both indexes, such as a training and a test set; OTHER's files always stay"
    parser.add_argument("--against", metavar="OTHER", help=what)
    options.add_out(parser)
    filters.add_filters(parser)


def run(args: Namespace) -> int:
    options.check_out(args.out, [])
    filter_options = filters.filters_of(args)
    index = gpu_hcp.Index.open(args.index, verify=False)
    other = None if args.against is None else gpu_hcp.Index.open(args.against, verify=False)
    found = index.duplicates(
        args.max_distance,
        prefer=args.prefer,
        similar=args.similar,
        against=other,
        progress=not args.quiet,
        **filter_options,
    )
    columns = (*_COLUMNS, "index") if other is not None else _COLUMNS
    indexes = [index] if other is None else [index, other]
    records = output.with_key(output.record_of(duplicate, *columns) for duplicate in found)
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.duplicates import write_duplicates

        others = {} if other is None else {os.path.abspath(args.against): other.listings}
        write_duplicates(args.out, records, index.listings, others)
        output.note_written(args)
    else:
        output.show_records(
            args, records, partial(_table, other is not None), (*columns, *output.field_columns(), "bytes", "reason")
        )
    groups = found[-1].group if found else 0
    deletable_sizes = [duplicate.bytes for duplicate in found if duplicate.keep is False]
    leaked = ""
    if other is not None:
        count = sum(vars(photo)["index"] == os.path.abspath(args.index) for photo in found)
        leaked = f"photos of {args.index} that are also in {args.against}: {count}; "
    deletable = f"{len(deletable_sizes)} ({sum(deletable_sizes) / 1e6:,.1f} MB)"
    output.note(args, f"groups: {groups}; {leaked}files that can be deleted: {deletable}")
    return max(map(output.code_after_reading, indexes))


def _table(with_index: bool, records: Iterable[Record]) -> Iterable[str]:
    def row(record: Record) -> list[object]:
        size = f"{record['width']}x{record['height']}" if record["width"] else record["width"]
        keep = {True: "yes", False: "no", None: None}[record["keep"]]
        shown = record | {"keep": keep, "size": size, "index": os.path.basename(record.get("index", ""))}
        return [shown[name] for name in header]

    header = "group", *(["index"] if with_index else []), "keep", "distance", "size", "bytes", "image", "reason"
    return table(map(row, records), header)
