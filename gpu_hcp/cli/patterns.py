"""The ``gpu-hcp patterns`` command, which lists a model's hierarchy of co-occurring concepts."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import table

SUMMARY = "list a model's hierarchy of concepts that occur together"
EXAMPLES = """\
examples:
  gpu-hcp patterns scenes.h5
  gpu-hcp patterns scenes.h5 --out patterns.html
  gpu-hcp patterns scenes.h5 --out patterns.graphml
"""
_COLUMNS = ("level", "pattern", "parent", "modularity", "concepts")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=options.path, metavar="MODEL", help="a model made by train")
    options.add_out(parser, [".json", ".graphml", ".html"])


def run(args: Namespace) -> int:
    options.check_out(args.out, [args.model])
    context = gpu_hcp.Model.load(args.model).context
    if not context.hierarchy.levels:
        output.warn(f"{args.model} has no patterns: no two concepts occurred together. Train with --tag-corpus")
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.patterns import write_patterns

        write_patterns(args.out, context, args.model)
        output.note_written(args)
    elif output.wants(args, ".graphml"):
        from gpu_hcp.export.graphml import write_graphml

        write_graphml(args.out, context)
        output.note_written(args)
    else:
        output.show_records(args, context.patterns(), _table)
    return 0


def _table(patterns: Iterable[Record]) -> Iterable[str]:
    for_display = (pattern | {"concepts": _members(pattern)} for pattern in patterns)
    return table(([pattern[column] for column in _COLUMNS] for pattern in for_display), _COLUMNS)


def _members(pattern: Record) -> list[str]:
    """Return a pattern's concepts. Those that it shares with another pattern come last, in parentheses."""
    exclusive = [concept for concept in pattern["concepts"] if concept not in pattern["shared"]]
    return exclusive + [f"({concept})" for concept in pattern["shared"]]
