"""``gpu-hcp teach``"""

from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.app.cli import answers, options, output

SUMMARY = "add a concept to an index, or correct one, with a few example photos"
EXAMPLES = """\
Examples accumulate, and need not be in the index. To set single photos and no others, use gpu-hcp tag.

examples:
  gpu-hcp teach photos.idx "our van" --yes van-1.jpg van-2.jpg more-vans/
  gpu-hcp teach photos.idx "our van" --no photos/other-van.jpg
  gpu-hcp teach photos.idx dog --no photos/fox.jpg
  gpu-hcp teach photos.idx "our van" --list
  gpu-hcp teach photos.idx "our van" --undo van-2.jpg
  gpu-hcp teach photos.idx "our van" --forget
"""


def add_arguments(parser: ArgumentParser) -> None:
    answers.add_answers(parser)
    parser.add_argument("--forget", action="store_true", help="undo all that was taught of it")
    options.add_device(parser)


def run(args: Namespace) -> int:
    answers.check_answers(args)
    if args.list:
        return answers.list_answers(args)
    options.check_device(args.device)
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    done = index.teach(
        args.concept, yes=args.yes, no=args.no, undo=args.undo, forget=args.forget, progress=not args.quiet
    )
    output.show_fields(args, vars(done) | {"generation": index.generation})
    return output.code_after_reading(index)
