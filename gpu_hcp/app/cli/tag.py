"""``gpu-hcp tag``"""

from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.app.cli import answers, output

SUMMARY = "set or remove a concept on single photos, exactly"
EXAMPLES = """\
It learns nothing and changes no other photo. To have similar photos follow, use gpu-hcp teach.

examples:
  gpu-hcp tag photos.idx dog --no photos/cat.jpg
  gpu-hcp tag photos.idx "Wedding 2024" --yes photos/wedding/
  gpu-hcp tag photos.idx dog --list
  gpu-hcp tag photos.idx dog --undo photos/cat.jpg
"""


def add_arguments(parser: ArgumentParser) -> None:
    answers.add_answers(parser)


def run(args: Namespace) -> int:
    answers.check_answers(args)
    if args.list:
        return answers.list_answers(args)
    index = gpu_hcp.Index.open(args.index, verify=False)
    done = index.tag(args.concept, yes=args.yes, no=args.no, undo=args.undo, progress=not args.quiet)
    output.show_fields(args, vars(done) | {"generation": index.generation})
    return output.code_after_reading(index)
