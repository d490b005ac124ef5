"""The options that select photos, which ``search``, ``export``, ``duplicates`` and ``report`` share."""

from argparse import ArgumentParser, Namespace

from gpu_hcp.cli import options
from gpu_hcp.core.flags import FLAGS
from gpu_hcp.search.query import Filters, Query


def add_filters(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("filters").add_argument
    for flag, name, what in (("--with", "with_concepts", "must"), ("--without", "without_concepts", "must not")):
        add(
            flag,
            dest=name,
            action="append",
            default=[],
            metavar="CONCEPT",
            help=f"{what} reach its threshold; repeatable",
        )
    add("--min-score", type=options.fraction, metavar="X", help="in place of the thresholds")
    add(
        "--under",
        type=options.path,
        action="append",
        default=[],
        metavar="DIR",
        help="in this folder; repeat it for any of several",
    )
    add("--taken-from", metavar="DATE", help="2024, 2024-06 or 2024-06-30, by the date when it was taken")
    add("--taken-to", metavar="DATE", help="the same; both ends are included, and undated photos never match")
    what = "has this keyword of your own, in the photo or its sidecar; repeatable"
    add("--keyword", action="append", default=[], metavar="WORD", help=what)
    add("--flag", action="append", default=[], metavar="NAME", help=f"has this flag: {', '.join(FLAGS)}; repeatable")
    add("--without-flag", action="append", default=[], metavar="NAME", help="does not have this flag; repeatable")
    what = 'compares one field by =, !=, <, <=, >, >= or contains, as in "width >= 512"; repeatable'
    add("--where", action="append", default=[], metavar="COMPARISON", help=what)


def filters_of(args: Namespace) -> Filters:
    """Return the filter options as keyword arguments. They are validated now, before any work starts."""
    chosen: Filters = {name: getattr(args, name) for name in Filters.__annotations__}  # type: ignore[assignment]
    Query.of(**chosen)
    return chosen
