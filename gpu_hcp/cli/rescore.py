"""The ``gpu-hcp rescore`` command, which applies another model, vocabulary or preset to an index."""

import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import options, output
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
    from gpu_hcp.index.folder import LostFileError

    started = time.monotonic()
    if not (args.model or args.vocabulary or args.add or args.preset or args.regions is not None):
        raise UsageError("give --model, --vocabulary, --add, --preset or --regions to rescore with")
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    try:
        model = options.load_model(args, args.device) if args.model else _changed_model(args, index.model.untaught)
    except LostFileError:
        if not (args.preset or args.vocabulary):
            raise
        model = options.load_model(args, args.device)
    output.note(args, f"device: {model.device}")
    index.rescore(model, regions=args.regions, progress=not args.quiet)
    seconds = round(time.monotonic() - started, 3)
    output.show_fields(args, {"images": len(index), "concepts": len(index.model.concepts), "seconds": seconds})
    return 0


def _changed_model(args: Namespace, current: "Model") -> "Model":
    """Return the model that the options ask for.

    It keeps the ``current`` backbone or vocabulary unless they replace it.
    """
    from gpu_hcp.backbones import registry
    from gpu_hcp.backbones.spec import PRESETS
    from gpu_hcp.labels import Vocabulary, read_vocabulary
    from gpu_hcp.training.from_words import from_words, is_from_words, vocabulary_of

    if not args.vocabulary and not args.preset:
        return options.with_added(args, current)
    if not args.vocabulary and not is_from_words(current):
        raise UsageError(
            f"{args.index} has a trained model, which a preset alone would lose. Train it again with "
            f"--preset {args.preset} and give --model, or give --vocabulary"
        )
    words = read_vocabulary(args.vocabulary) if args.vocabulary else vocabulary_of(current)
    words = words.joined(read_vocabulary(args.add) if args.add else Vocabulary())
    if args.preset or current.spec is None or not current.spec.reads_text:
        preset = registry.PRESETS[args.preset or registry.DEFAULT_PRESET]
        return from_words(words, preset.backbone.name, PRESETS[preset.name], args.device, not args.quiet)
    return from_words(words, current.record.features, current.spec, args.device, not args.quiet)
