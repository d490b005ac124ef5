"""The ``gpu-hcp report`` command, which describes an index, and lists the photos of its findings."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import filters, options, output
from gpu_hcp.cli.report_summary import summary_of
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import replacing
from gpu_hcp.export.records import Record, json_line
from gpu_hcp.export.terminal import table
from gpu_hcp.search.query import Query

if TYPE_CHECKING:
    from gpu_hcp.collection import Index
    from gpu_hcp.model.model import Model
    from gpu_hcp.search.catalogue import Catalogue
    from gpu_hcp.search.request import Hit

SUMMARY = "describe what an index holds, what is wrong with it, and how it differs from another"
EXAMPLES = """\
Each finding comes with the command that lists its photos.

examples:
  gpu-hcp report photos.idx --out report.html
  gpu-hcp report photos.idx --under photos/2024 --no-duplicates --json
  gpu-hcp report train.idx --against test.idx --out differences.html
  gpu-hcp report photos.idx --theme 2 --out theme.html
  gpu-hcp report photos.idx --outliers --paths
"""
_REPORT_SUFFIXES = ".html", ".json"
_COLUMNS = ("rank", "image", "distance")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    what = "also say how it differs from this index, and which photos are in both; the filters ignore OTHER"
    parser.add_argument("--against", type=options.path, metavar="OTHER", help=what)
    what = "skip the search for duplicates and leaks, which reads files and takes longest"
    parser.add_argument("--no-duplicates", action="store_true", help=what)
    options.add_out(parser, [*_REPORT_SUFFIXES, ".jsonl", ".csv", ".parquet"], "write the report or the list as")

    group = parser.add_argument_group("list a finding's photos instead")
    add = group.add_mutually_exclusive_group().add_argument
    add("--theme", metavar="N", help="the photos of a theme, such as 2 or 2.1, the most typical first")
    add("--outliers", action="store_true", help="the photos that are unlike the rest, the most unusual first")
    what = "the photos in which this concept reaches its threshold, whatever --min-score is; repeatable"
    add("--concept", action="append", default=[], metavar="CONCEPT", help=what)
    add("--failed", action="store_true", help="the files that could not be read, with the reasons; takes no filters")
    what = "stop if the index has changed since this generation, as its themes may then have other numbers"
    group.add_argument("--generation", type=options.at_least(0), metavar="N", help=what)
    group.add_argument("--paths", action="store_true", help="print bare paths, one a line")
    group.add_argument("--null", action="store_true", help="print bare paths, each ended by a zero byte")
    filters.add_filters(parser)


def run(args: Namespace) -> int:
    lists_photos = args.theme is not None or args.outliers or bool(args.concept) or args.failed
    _check_options(args, lists_photos)
    if (query := Query.of(**filters.filters_of(args))) and args.failed:
        raise UsageError("files that could not be read have no tags or fields. Leave out the filters")
    index = gpu_hcp.Index.open(args.index, verify=False)
    if lists_photos:
        _list_photos(args, index, query)
        return output.code_after_reading(index)
    other = None if args.against is None else gpu_hcp.Index.open(args.against, verify=False)
    report = index.report(against=other, duplicates=not args.no_duplicates, progress=not args.quiet, **query.filters())
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.report import write_report

        write_report(args.out, report, index.listings, (index if other is None else other).listings)
    elif args.out:
        with replacing(args.out) as stream:
            stream.write(json.dumps(report, indent=1).encode() + b"\n")
    if args.out:
        output.note_written(args)
    if args.json or not args.out:
        output.show_lines(summary_of(report) if output.for_people(args) else [json_line(report)])
    return max(output.code_after_reading(each) for each in (index, other) if each is not None)


def _check_options(args: Namespace, lists_photos: bool) -> None:
    lists = "--theme, --outliers, --concept or --failed"
    if lists_photos and args.against is not None:
        raise UsageError(f"--against does not apply to {lists}. Leave it out")
    if not lists_photos and (args.paths or args.null or args.generation is not None):
        raise UsageError(f"--paths, --null and --generation are for a list of photos. Give {lists}")
    if args.out and (args.paths or args.null):
        raise UsageError("--paths and --null print to standard output. Leave out --out, and redirect that")
    if args.out and not lists_photos and not args.out.lower().endswith(_REPORT_SUFFIXES):
        raise UsageError(f"a report is not a table. Give --out a name that ends in {' or '.join(_REPORT_SUFFIXES)}")
    if args.failed and output.wants(args, ".html"):
        raise UsageError("files that could not be read have no pictures. Give --out a name that ends in .csv or .jsonl")
    folders = [os.path.realpath(name) for name in (args.index, args.against) if name]
    if args.out and os.path.dirname(os.path.realpath(args.out)) in folders:
        raise UsageError(f"--out {args.out} is inside an index. Give a name outside it")
    options.check_out(args.out, [])


def _list_photos(args: Namespace, index: "Index", query: Query) -> None:
    from gpu_hcp.reporting import listing
    from gpu_hcp.reporting.photos import Photos

    def hits(catalogue: "Catalogue", model: "Model") -> "list[Hit]":
        photos = Photos.of(query, catalogue, model)
        if args.theme is not None:
            return listing.theme_hits(photos, args.theme)
        return listing.outlier_hits(photos) if args.outliers else listing.concept_hits(photos, args.concept)

    def records_in(catalogue: "Catalogue", model: "Model") -> list[Record]:
        if args.generation not in (None, now := catalogue.snapshot.manifest.public_generation):
            raise InputError(f"{args.index} is at generation {now}, not {args.generation}. Make the report again")
        if args.failed:
            return index.info()["failed"]
        return [output.record_of(hit, *_COLUMNS) for hit in hits(catalogue, model)]

    records = index.ask(records_in)
    if args.paths or args.null:
        output.show_paths([record["image"] for record in records], args.null)
    elif output.wants(args, ".html"):
        from gpu_hcp.web.pages.matches import write_matches

        write_matches(args.out, records, [], query.with_concepts, query.without_concepts, index.listings)
        output.note_written(args)
    else:
        columns = ["image", "reason"] if args.failed else [*_COLUMNS, *output.field_columns()]
        output.show_records(args, output.with_key(records), _table, columns)
    output.note(args, f"photos: {len(records)}")


def _table(records: Iterable[Record]) -> Iterable[str]:
    rows, names = list(records), ("rank", "distance", "image", "concepts", "reason")
    columns = [name for name in names if any(row.get(name) is not None for row in rows)]
    return table(([row[column] for column in columns] for row in rows), columns)
