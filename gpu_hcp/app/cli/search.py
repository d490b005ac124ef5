"""``gpu-hcp search``"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.exports.records import Record
from gpu_hcp.exports.terminal import table

SUMMARY = "find indexed photos by example, by words or by concept"
EXAMPLES = """\
examples:
  gpu-hcp search photos.idx --like beach.jpg --out matches.html
  gpu-hcp search photos.idx --text "a red boat" --without person
  gpu-hcp search photos.idx --with dog --with snow --all --out dogs.csv
  gpu-hcp search photos.idx --like a.jpg --like b.jpg --top 20 --metric fused
"""
_COLUMNS = ("query", "rank", "image", "distance", "score")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)

    def add_repeatable(flag: str, metavar: str, what: str, **settings: object) -> None:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{what}; repeatable", **settings)  # type: ignore[arg-type]

    add_repeatable("--like", "IMAGE", "a photo to compare with", type=options.path)
    add_repeatable("--text", "TEXT", "a description to compare with")
    add_repeatable("--with", "CONCEPT", "must reach its threshold", dest="wanted")
    add_repeatable("--without", "CONCEPT", "must not reach its threshold", dest="unwanted")
    parser.add_argument("--min-score", type=options.fraction, metavar="X", help="in place of the thresholds")
    count = parser.add_mutually_exclusive_group()
    options.add_top(count, "matches for each query (default 10)")
    count.add_argument("--all", action="store_true", help="every match")
    parser.add_argument("--metric", choices=options.METRICS, help="the distance (default emd; cosine for --text)")
    options.add_out(parser)
    options.add_computing(parser)


def run(args: Namespace) -> int:
    from gpu_hcp.io.images import Finder, Reading
    from gpu_hcp.search.request import Request, unusable_query

    options.check_out(args.out, args.like)
    options.check_device(args.device)
    photos, top = list(Finder(args.like)) if args.like else None, None if args.all else args.top or 10
    filters = args.wanted, args.unwanted, args.min_score
    request = Request(photos, None, args.text, *filters, top, args.metric, Reading(args.batch_size, args.workers))
    # The search checks each block as it reads it.
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    if args.like or args.text:
        output.note(args, f"device: {index.model.device}")
    hits = index.answer(request)
    if photos and len(request.failures) == len(photos) and not args.text:
        output.report_problems("failed", request.failures[:-1])
        raise unusable_query(request.failures[-1])
    code = output.report_problems("failed", request.failures)
    records = output.with_key(map(vars, hits))
    if output.wants(args, ".html"):
        from gpu_hcp.app.pages.matches import write_matches

        write_matches(args.out, records, args.text, args.wanted, args.unwanted)
        output.note_written(args)
    else:
        output.show_records(args, records, _table, _COLUMNS + output.PLACE_COLUMNS)
    if not hits:
        output.note(args, "no photo matches")
    return code or output.code_after_reading(index)


def _table(records: Iterable[Record]) -> Iterable[str]:
    rows = list(records)
    columns = [
        c for c in ("query", "rank", "distance", "score", "image", "concepts") if rows and rows[0][c] is not None
    ]
    return table(([record[column] for column in columns] for record in rows), columns)
