"""The ``gpu-hcp merge`` command, which joins indexes into a new one."""

import time
from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.cli import options, output

SUMMARY = "join the parts of a job array, or any indexes of one model, into a new index"
EXAMPLES = """\
The parts stay as they are. No photo is read.

examples:
  gpu-hcp index s3://bucket/photos --shard 0/2 --out part-0.idx
  gpu-hcp index s3://bucket/photos --shard 1/2 --out part-1.idx
  gpu-hcp merge part-*.idx --out photos.idx
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("indexes", nargs="+", type=options.path, metavar="INDEX", help="the indexes' folders")
    parser.add_argument("--out", required=True, type=options.path, metavar="INDEX", help="a new or empty folder")


def run(args: Namespace) -> int:
    started = time.monotonic()
    index = gpu_hcp.Index.merge(args.indexes, args.out, progress=not args.quiet)
    counts = {"parts": len(args.indexes), "images": len(index), "generation": index.generation}
    output.show_fields(args, counts | {"seconds": round(time.monotonic() - started, 3)})
    return 0
