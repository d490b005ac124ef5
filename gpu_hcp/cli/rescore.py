"""The ``gpu-hcp rescore`` command, which applies another model, vocabulary or preset to an index."""

import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import UsageError

if TYPE_CHECKING:
    from gpu_hcp.collection import Index
    from gpu_hcp.model.model import Model

SUMMARY = "tag an index anew: as today, or with another model, vocabulary or preset"
EXAMPLES = """\
If the index holds what the model needs, as it does for other words on the same backbone, only very long
pictures are read. Otherwise all photos are read again, and the same command resumes.

examples:
  gpu-hcp rescore photos.idx
  gpu-hcp rescore photos.idx --vocabulary birds.txt
  gpu-hcp rescore photos.idx --add our-words.txt --drop unwanted.txt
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
    index = gpu_hcp.Index.open(args.index, args.device, verify=False)
    try:
        model = options.load_model(args, args.device) if args.model else _changed_model(args, index)
    except LostFileError:
        if not (args.preset or args.vocabulary):
            raise
        model = options.load_model(args, args.device)
    output.note(args, f"device: {(model or index.model).device}")
    index.rescore(model, regions=args.regions, progress=not args.quiet)
    seconds = round(time.monotonic() - started, 3)
    output.show_fields(args, {"images": len(index), "concepts": len(index.model.concepts), "seconds": seconds})
    return 0


def _changed_model(args: Namespace, index: "Index") -> "Model | None":
    """Return the model that the options ask for, or None if they ask for none.

    It keeps the index's backbone and words unless they replace them.
    """
    from gpu_hcp.backbones import registry
    from gpu_hcp.backbones.spec import PRESETS
    from gpu_hcp.tagging.everyday.languages import with_language
    from gpu_hcp.tagging.word_choice import WordChoice
    from gpu_hcp.training.from_words import WordChanges, from_words, users_words, with_words
    from gpu_hcp.training.stored_words import choice_of, is_from_words

    current, changes = index.model.untaught, WordChanges.read(args.add, args.drop, args.language)
    # With no list beside it, the language is that of the index's own words.
    own_language = None if any(options.word_files(args)) else args.language
    if not (args.vocabulary or args.preset):
        if changes or own_language is not None:
            return with_words(current, changes, not args.quiet, own_language)
        return None if args.regions is None else current
    if not args.vocabulary and not is_from_words(current):
        raise UsageError(
            f"{args.index} has a trained model, which a preset alone would lose. Train it again with "
            f"--preset {args.preset} and give --model, or give --vocabulary"
        )
    choice = WordChoice.of(users_words(args.vocabulary, args.language)) if args.vocabulary else choice_of(current)
    if own_language is not None:
        choice = replace(choice, own=with_language(choice.own, own_language))
    features, spec = current.record.features, current.spec
    if args.preset or spec is None or not spec.reads_text:
        preset = registry.PRESETS[args.preset or registry.DEFAULT_PRESET]
        features, spec = preset.backbone.name, PRESETS[preset.name]
    return from_words(changes.applied_to(choice, spec, args.device), features, spec, args.device, not args.quiet)
