"""The ``gpu-hcp bench`` command, which measures tagging speed."""

import time
from argparse import ArgumentParser, Namespace

from gpu_hcp.cli import options, output

SUMMARY = "measure how fast this machine tags your photos"
EXAMPLES = """\
examples:
  gpu-hcp bench photos/
  gpu-hcp bench photos/ --model scenes.h5 --limit 20000 --device cuda:1 --json
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_images(parser)
    options.add_model(parser)
    parser.add_argument("--limit", type=options.at_least(1), metavar="N", help="use only the first N photos")
    options.add_computing(parser)


def run(args: Namespace) -> int:
    from gpu_hcp.evaluation.speed import measure_speed
    from gpu_hcp.readers import Finder, LoaderOptions
    from gpu_hcp.readers.container_listings import Listings

    started = time.perf_counter()
    options.check_images(args)
    model = options.load_model(args, args.device)
    output.note(args, f"device: {model.device}")
    finder = Finder(args.images, listings=Listings.given(**options.containers(args)))
    figures, failures = measure_speed(model, finder, args.limit, started, LoaderOptions(**options.computing(args)))
    code = output.report_problems("failed", failures)
    output.show_fields(args, figures)
    return code
