"""The ``gpu-hcp audit`` command, which lists the labels that are likely missing or wrong."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import UsageError
from gpu_hcp.core.urls import is_url
from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import table

SUMMARY = "find labels that are likely missing or wrong"
EXAMPLES = """\
It changes no file. A finding's "score" is the estimated probability that it is an error.

examples:
  gpu-hcp audit labels.json --index photos.idx
  gpu-hcp audit labels.json --index photos.idx --out audit.html
  gpu-hcp audit tags.csv --images photos/ --index photos.idx --top 200 --out review.csv
  gpu-hcp audit labels.json --index photos.idx --unlisted unknown      only wrong labels, not missing ones
"""
_COLUMNS = ("image", "concept", "problem", "score")


def add_arguments(parser: ArgumentParser) -> None:
    add, path = parser.add_argument, options.path
    options.add_labels(parser)
    add("--index", required=True, type=path, metavar="INDEX", help="an index of the labelled photos")
    add("--vocabulary", type=path, metavar="FILE", help="the concepts to check, with any hierarchy and synonyms")
    options.add_top(parser, "list the N likeliest errors (default: those with a score above 0.5)")
    options.add_out(parser)
    options.add_computing(parser)


def run(args: Namespace) -> int:
    _check_out(args)
    options.check_device(args.device)
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    audit = gpu_hcp.audit(
        args.labels,
        index=index,
        top=args.top,
        images=args.images,
        vocabulary=args.vocabulary,
        unlisted=args.unlisted,
        split=args.split,
        tag_separator=args.tag_separator,
        strict=args.strict,
        device=args.device,
        **options.computing(args),
    )
    code = output.report_problems("skipped", audit.skipped)
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.audit import write_audit

        write_audit(args.out, args.labels, audit, index.listings)
        output.note_written(args)
    else:
        records = ({name: getattr(finding, name) for name in _COLUMNS} for finding in audit)
        output.show_records(args, records, _table, _COLUMNS)
    missing = sum(finding.problem == "missing" for finding in audit)
    split = f" in the split {audit.split}" if audit.split else ""
    output.note(
        args, f"photos checked{split}: {audit.images}; doubtful labels: {len(audit) - missing}; missing: {missing}"
    )
    return max(code, output.code_after_reading(index))


def _check_out(args: Namespace) -> None:
    """Refuse an output that could replace a file of labels, or be taken for one later."""
    from gpu_hcp.readers.patterns import Patterns

    if args.out is None:
        return
    shards = [match.name for match in Patterns().expand(args.labels) or ()]
    options.check_out(args.out, [args.labels, args.images, args.vocabulary, *shards])
    if not output.wants(args, ".html") and _is_inside(args.out, args.labels):
        raise UsageError(
            f"--out {args.out} is inside {args.labels}, where a table could replace labels or be read as labels. "
            "Give a name outside it"
        )


def _is_inside(file: str, folder: str) -> bool:
    if is_url(file) or is_url(folder):
        return file.startswith(folder.rstrip("/") + "/")
    return Path(os.path.realpath(Path(file).parent)).is_relative_to(os.path.realpath(folder))


def _table(records: Iterable[Record]) -> Iterable[str]:
    header = "score", "problem", "concept", "image"
    return table(([record[name] for name in header] for record in records), header)
