"""The ``gpu-hcp patterns`` command, which lists a model's or an index's hierarchy of co-occurring concepts."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import table
from gpu_hcp.search.query import Query

if TYPE_CHECKING:
    from gpu_hcp.collection import Index
    from gpu_hcp.papers.feng_bhanu.context import Context

SUMMARY = "list a model's or an index's hierarchy of concepts that occur together"
EXAMPLES = """\
examples:
  gpu-hcp patterns scenes.h5
  gpu-hcp patterns photos.idx --out patterns.html
  gpu-hcp patterns scenes.h5 --out patterns.graphml
"""
_COLUMNS = ("level", "pattern", "parent", "modularity", "concepts")


def add_arguments(parser: ArgumentParser) -> None:
    what = "a model made by train, or an index, for the patterns of its own tags"
    parser.add_argument("model", type=options.path, metavar="MODEL", help=what)
    options.add_out(parser, [".json", ".graphml", ".html"])


def run(args: Namespace) -> int:
    options.check_out(args.out, [args.model])
    index = gpu_hcp.Index.open(args.model, verify=False) if os.path.isdir(args.model) else None
    context = gpu_hcp.Model.load(args.model).context if index is None else _context_of(index)
    if not context.hierarchy.levels:
        advice = "Train with --tag-corpus, or give an index" if index is None else "Index more photos"
        output.warn(f"{args.model} has no patterns: no two concepts occurred together. {advice}")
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
    return 0 if index is None else output.code_after_reading(index)


def _context_of(index: "Index") -> "Context":
    from gpu_hcp.reporting.cooccurrence import context_of
    from gpu_hcp.reporting.photos import Photos

    return index.ask(lambda catalogue, model: context_of(Photos.of(Query(), catalogue, model)))


def _table(patterns: Iterable[Record]) -> Iterable[str]:
    for_display = (pattern | {"concepts": _members(pattern)} for pattern in patterns)
    return table(([pattern[column] for column in _COLUMNS] for pattern in for_display), _COLUMNS)


def _members(pattern: Record) -> list[str]:
    """Return a pattern's concepts. Those that it shares with another pattern come last, in parentheses."""
    exclusive = [concept for concept in pattern["concepts"] if concept not in pattern["shared"]]
    return exclusive + [f"({concept})" for concept in pattern["shared"]]
