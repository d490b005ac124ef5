"""The ``gpu-hcp search`` command, which finds indexed photos by example, by text or by concept."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import filters, options, output
from gpu_hcp.core.devices import device_for_short_job, resolve_device
from gpu_hcp.core.errors import UsageError
from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import table

if TYPE_CHECKING:
    from gpu_hcp.search.request import Hit

SUMMARY = "find indexed photos by example, by words or by concept"
EXAMPLES = """\
examples:
  gpu-hcp search photos.idx --like beach.jpg --out matches.html
  gpu-hcp search photos.idx --text "a red boat" --without person
  gpu-hcp search photos.idx --text "a child flying a kite" --confident --all
  gpu-hcp search photos.idx --with dog --with snow --all --out dogs.csv
  gpu-hcp search photos.idx --like a.jpg --like b.jpg --top 20 --metric fused
  gpu-hcp search photos.idx --like street.jpg --box 410,220,90,160
  gpu-hcp search photos.idx --under photos/trips --taken-from 2024-06 --all --null | xargs -0 ls -l
"""
_COLUMNS = ("query", "rank", "image", "distance", "score")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)

    add = parser.add_argument
    add(
        "--like",
        action="append",
        default=[],
        type=options.path,
        metavar="IMAGE",
        help="a photo to compare with; repeatable",
    )
    add("--box", type=_box, metavar="X,Y,W,H", help="only this part of the --like photo, in its upright pixels")
    add("--text", action="append", default=[], metavar="TEXT", help="a description to compare with; repeatable")
    add("--confident", action="store_true", help="only the photos that likely show the --text, so maybe none")
    count = parser.add_mutually_exclusive_group()
    options.add_top(count, "matches for each query (default 10)")
    count.add_argument("--all", action="store_true", help="every match")
    add("--metric", choices=(*options.METRICS, "regions"), help="the distance (default emd; regions for --text)")
    options.add_out(parser)
    add("--paths", action="store_true", help="print bare paths, one a line")
    add("--null", action="store_true", help="print bare paths, each ended by a zero byte, as for xargs -0")
    filters.add_filters(parser)
    options.add_computing(parser)


def _box(text: str) -> tuple[int, ...]:
    """Parse ``X,Y,W,H``. Brackets and spaces are allowed, so that a box can be pasted from JSON."""
    if not re.fullmatch(r"\[?(\s*\d{1,9}\s*,){3}\s*\d{1,9}\s*\]?", text, re.ASCII):
        raise ArgumentTypeError(f"{text!r} is not x, y, width and height in whole pixels, such as 40,25,300,200")
    return tuple(map(int, text.strip("[]").split(",")))


def run(args: Namespace) -> int:
    from gpu_hcp.readers import LoaderOptions
    from gpu_hcp.search.query import Query
    from gpu_hcp.search.request import Request, unreadable_query_error

    if args.out and (args.paths or args.null):
        raise UsageError("--paths and --null print to standard output. Leave out --out, and redirect that")
    options.check_out(args.out, args.like)
    options.check_device(args.device)
    query = Query.of(**filters.filters_of(args))
    top = None if args.all else args.top or 10
    # The search verifies each block as it reads it.
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    photos = index.sources_named(args.like) if args.like else None
    reading = LoaderOptions(args.batch_size, args.workers)
    request = Request(query, photos, None, args.text, top, args.metric, args.box, reading, args.confident)
    hits = index.answer(request)
    if args.like or args.text:
        output.note(args, f"device: {resolve_device(device_for_short_job(args.device))}")
    if photos and len(request.failures) == len(photos) and not args.text:
        output.report_problems("failed", request.failures[:-1])
        raise unreadable_query_error(request.failures[-1])
    code = output.report_problems("failed", request.failures)
    records = output.with_key(output.record_of(hit, *_COLUMNS) for hit in hits)
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.matches import write_matches

        write_matches(args.out, records, args.text, query.with_concepts, query.without_concepts, index.listings)
        output.note_written(args)
    elif args.paths or args.null:
        output.show_paths(list(dict.fromkeys(hit.image for hit in hits)), args.null)
    else:
        columns = [*_COLUMNS, *output.field_columns(), *(["confident"] if args.text else [])]
        output.show_records(args, records, _table, columns)
    if hits:
        output.note_lines(args, _unmatched(args.text, hits))
    else:
        output.note(args, "no photo matches")
    return code or output.code_after_reading(index)


def _unmatched(texts: Sequence[str], hits: "Sequence[Hit]") -> Iterator[str]:
    """Yield a line for each text that no photo is likely to show."""
    from gpu_hcp.backbones.long_texts import beginning

    listed, matched = {hit.query for hit in hits}, {hit.query for hit in hits if hit.confident is not False}
    for text in dict.fromkeys(texts):
        if text not in matched:
            start = "none of the hits is likely to show" if text in listed else "no photo matches"
            yield f"{start} {beginning(text)!r}"


def _table(records: Iterable[Record]) -> Iterable[str]:
    rows, names = list(records), ("query", "rank", "distance", "confident", "score", "image", "concepts")
    columns = [name for name in names if any(row[name] is not None for row in rows)]
    return table(([record[column] for column in columns] for record in rows), columns)
