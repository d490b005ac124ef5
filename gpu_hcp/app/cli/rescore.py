"""``gpu-hcp rescore``"""

import time
from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.core.errors import UsageError

SUMMARY = "apply another model or vocabulary to an index, without reading a photo"
EXAMPLES = """\
Both models must be linear or zero-shot, on the same backbone.

examples:
  gpu-hcp rescore photos.idx --vocabulary birds.txt
  gpu-hcp rescore photos.idx --model scenes.h5
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    options.add_model(parser, required=True)
    options.add_device(parser)


def run(args: Namespace) -> int:
    started = time.monotonic()
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    if index.model.embedding_space is None:
        raise UsageError(
            f"cannot rescore {args.index}: it holds no embeddings. Index the photos again, into a new folder"
        )
    model = options.load_model(args, args.device, index.model.tree["features"])
    output.note(args, f"device: {model.device}")
    index.rescore(model, progress=not args.quiet)
    seconds = round(time.monotonic() - started, 3)
    output.show_fields(args, {"images": len(index), "concepts": len(model.concepts), "seconds": seconds})
    return 0
