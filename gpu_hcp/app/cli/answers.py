"""The options and the listing that ``tag`` and ``teach`` share."""

from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.core.errors import UsageError
from gpu_hcp.exports.records import json_line
from gpu_hcp.exports.terminal import table

_COLUMNS = ("image", "concept", "answer")


def add_answers(parser: ArgumentParser) -> None:
    options.add_index(parser)
    what = "a new name, or one of the index's concepts; with --list, leave it out to see all answers"
    parser.add_argument("concept", nargs="?", metavar="CONCEPT", help=what)
    for flag, what in (("--yes", "that show it"), ("--no", "that do not"), ("--undo", "whose answers to take back")):
        parser.add_argument(
            flag,
            nargs="+",
            action="extend",
            default=[],
            type=options.path,
            metavar="IMAGES",
            help=f"photos {what}: files, folders or @LIST",
        )
    parser.add_argument("--list", action="store_true", help="print the stored answers, and change nothing")


def check_answers(args: Namespace) -> None:
    if args.list and (args.yes or args.no or args.undo or getattr(args, "forget", False)):
        raise UsageError("--list changes nothing. Give it alone")
    if args.concept is None and not args.list:
        raise UsageError("give the concept after the index, and before the photos")


def list_answers(args: Namespace) -> int:
    index = gpu_hcp.Index.open(args.index, verify=False)
    records = list(map(vars, index.answers(args.concept)))
    if not records:
        output.note(args, "there are no answers" + ("" if args.concept is None else f" about {args.concept!r}"))
    elif output.for_people(args):
        output.show_lines(table(([record[column] for column in _COLUMNS] for record in records), _COLUMNS))
    else:
        output.show_lines(map(json_line, records))
    return output.code_after_reading(index)
