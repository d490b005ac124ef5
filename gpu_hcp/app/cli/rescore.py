"""``gpu-hcp rescore``"""

import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.core.errors import UsageError

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

SUMMARY = "apply another model, vocabulary or preset to an index"
EXAMPLES = """\
No photo is read if the index holds what the model needs, as it does for other words on the same backbone.
Otherwise the photos are read again, and the same command resumes.

examples:
  gpu-hcp rescore photos.idx --vocabulary birds.txt
  gpu-hcp rescore photos.idx --add our-words.txt
  gpu-hcp rescore photos.idx --model scenes.h5
  gpu-hcp rescore old.idx --preset balanced
  gpu-hcp rescore photos.idx --regions 0
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    options.add_model(parser, default="the index's own")
    options.add_regions(parser, "as many as now")
    options.add_device(parser)


def run(args: Namespace) -> int:
    from gpu_hcp.index.mirrored import LostFileError

    started = time.monotonic()
    if not (args.model or args.vocabulary or args.add or args.preset or args.regions is not None):
        raise UsageError("give --model, --vocabulary, --add, --preset or --regions to rescore with")
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    try:
        model = options.load_model(args, args.device) if args.model else _changed(args, index.model.untaught)
    except LostFileError:
        if not (args.preset or args.vocabulary):
            raise
        model = options.load_model(args, args.device)
    output.note(args, f"device: {model.device}")
    index.rescore(model, regions=args.regions, progress=not args.quiet)
    seconds = round(time.monotonic() - started, 3)
    output.show_fields(args, {"images": len(index), "concepts": len(index.model.concepts), "seconds": seconds})
    return 0


def _changed(args: Namespace, own: "Model") -> "Model":
    """The index keeps whichever of its backbone and its words the options do not replace."""
    from gpu_hcp.io.labels import Vocabulary, read_vocabulary
    from gpu_hcp.model.words import from_words, is_from_words, vocabulary_of
    from gpu_hcp.runtimes.spec import PRESETS

    if not args.vocabulary and not args.preset:
        return options.with_added(args, own)
    if not args.vocabulary and not is_from_words(own):
        raise UsageError(
            f"{args.index} has a trained model, which a preset alone would lose. Train it again with "
            f"--preset {args.preset} and give --model, or give --vocabulary"
        )
    words = read_vocabulary(args.vocabulary) if args.vocabulary else vocabulary_of(own)
    words = words.joined(read_vocabulary(args.add) if args.add else Vocabulary())
    if args.preset or own.spec is None or not own.spec.reads_text:
        return from_words(words, "siglip2", PRESETS[args.preset or "balanced"], args.device, not args.quiet)
    return from_words(words, own.record.features, own.spec, args.device, not args.quiet)
