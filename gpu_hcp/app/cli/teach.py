"""``gpu-hcp teach``"""

from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.app.cli import options, output

SUMMARY = "add a concept to an index, or correct one, with a few example photos"
EXAMPLES = """\
Examples accumulate, and need not be in the index. No indexed photo is read again.

examples:
  gpu-hcp teach photos.idx "our van" --yes van-1.jpg van-2.jpg more-vans/
  gpu-hcp teach photos.idx "our van" --no photos/other-van.jpg
  gpu-hcp teach photos.idx dog --no photos/fox.jpg
  gpu-hcp teach photos.idx "our van" --forget
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    parser.add_argument("concept", metavar="CONCEPT", help="a new name, or one of the index's concepts")
    for flag, what in (("--yes", "show it"), ("--no", "do not")):
        parser.add_argument(
            flag,
            nargs="+",
            action="extend",
            default=[],
            type=options.path,
            metavar="IMAGES",
            help=f"photos that {what}: files, folders or @LIST",
        )
    parser.add_argument("--forget", action="store_true", help="undo all that was taught of it")
    options.add_device(parser)


def run(args: Namespace) -> int:
    options.check_device(args.device)
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    done = index.teach(args.concept, yes=args.yes, no=args.no, forget=args.forget, progress=not args.quiet)
    output.show_fields(args, vars(done) | {"generation": index.generation})
    return output.code_after_reading(index)
