"""The ``gpu-hcp train`` command, which fits a model to labelled photos or builds one from a vocabulary."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import chain

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import UsageError
from gpu_hcp.export.records import Record
from gpu_hcp.export.terminal import cell, table
from gpu_hcp.training.recipe import GROUNDS

SUMMARY = "learn a model from labelled photos, or from words alone"
EXAMPLES = """\
examples:
  gpu-hcp train labels.json --out scenes.h5
  gpu-hcp train labels.json --index photos.idx --out scenes.h5
  gpu-hcp train labels.json --keep-general --out scenes.h5
  gpu-hcp train tags.csv --images photos/ --method exemplar-svm --features gist,phog --out scenes.h5
  gpu-hcp train --method zero-shot --vocabulary words.txt --tag-corpus tags.txt --out words.h5
"""
_METRICS = ("precision", "recall", "f05", "map")
_ROW_TITLES = {
    "prior": "frequency prior",
    "none": "without context",
    "walk": "with context (walk)",
    "learned": "with context (learned)",
}
_NAMED_CONCEPTS = 30


def add_arguments(parser: ArgumentParser) -> None:
    add, path = parser.add_argument, options.path
    add("--out", required=True, type=path, metavar="MODEL", help="the model file to write")
    options.add_labels(parser, required=False)
    add("--index", type=path, metavar="INDEX", help="take the photos' embeddings from this index")
    add(
        "--box-frame",
        choices=("upright", "stored"),
        default="upright",
        help="the frame of a rotated photo's boxes, where its declared size does not tell (default upright)",
    )
    add(
        "--method",
        metavar="M",
        help="linear (default), zero-shot, exemplar-svm, generative, apriori-conf or apriori-dd",
    )
    add(
        "--features",
        metavar="F",
        help="siglip2, siglip, dinov2, hf:NAME_OR_FOLDER, blobs, classic, or a comma list of "
        "gist,phog,phog360,self-similarity,sift (default: the method's partner)",
    )
    add(
        "--refine",
        choices=options.REFINEMENTS,
        help="how context refines scores (default: what validates best)",
    )
    add("--alpha", type=options.fraction, metavar="A", help="the paper's walk, at this strength (theirs: 0.5)")
    add("--eta", metavar="NGD,NTD,ALA", help="the shares of --text-corpus, --tag-corpus and LABELS (theirs: 1,1,1)")
    add(
        "--ground-distance",
        choices=GROUNDS,
        default="auto",
        help="between concepts, for search by EMD (theirs: network)",
    )
    add("--no-levels", action="store_true", help="switch off Apriori's level-sensitive matching")
    add("--vocabulary", type=path, metavar="FILE", help="the concepts to learn, one a line")
    add("--keep-general", action="store_true", help="keep the built-in concepts beside the trained ones")
    options.add_words_and_preset(parser)
    add("--tag-corpus", type=path, metavar="FILE", help="more context: one photo's tags a line, with commas")
    add("--text-corpus", type=path, metavar="FILE", help="more context: one document a line")
    add("--seed", type=options.at_least(0), default=0, metavar="N", help="for random choices (default 0)")
    options.add_computing(parser)


def run(args: Namespace) -> int:
    options.check_out(args.out, [args.labels, *options.word_files(args), args.tag_corpus, args.text_corpus])
    _refuse_photo_name(args.out)
    device = resolve_device(args.device)
    output.note(args, f"device: {device}")
    model = gpu_hcp.train(
        args.labels,
        images=args.images,
        index=args.index,
        method=args.method,
        features=args.features,
        refine=args.refine,
        alpha=args.alpha,
        eta=args.eta,
        ground_distance=args.ground_distance,
        levels=not args.no_levels,
        vocabulary=args.vocabulary,
        preset=args.preset,
        add=args.add,
        drop=args.drop,
        language=args.language,
        keep_general=args.keep_general,
        tag_corpus=args.tag_corpus,
        text_corpus=args.text_corpus,
        unlisted=args.unlisted,
        split=args.split,
        tag_separator=args.tag_separator,
        box_frame=args.box_frame,
        seed=args.seed,
        strict=args.strict,
        device=device,
        **options.computing(args),
    )
    model.save(args.out)
    code = output.report_problems("skipped", model.skipped)
    if model.record.unlisted == "unknown":
        output.note_partial_labels(args, model.record.left_out)
    output.note_written(args)
    facts = model.info() | {
        "model": args.out,
        "skipped": len(model.skipped),
        "by_concept": model.concept_report(),
    }
    if output.for_people(args):
        output.show_lines(chain(_concept_lines(facts, len(model.context.concepts)), _closing_lines(facts)))
    else:
        output.note_lines(args, _closing_lines(facts))
        output.show_fields(args, facts)
    return code


def _refuse_photo_name(out: str) -> None:
    """Refuse an output with a photo's extension. It could be an input photo, and those are not known yet."""
    from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS

    if out.lower().endswith(PHOTO_EXTENSIONS):
        raise UsageError(f"--out {out} is the name of a photo. Give a name such as model.h5")


def _concept_lines(facts: Record, trained: int) -> Iterator[str]:
    """Yield the table of validation results for the first ``trained`` concepts, if there was a validation."""
    if facts["validation"]:
        rows = facts["by_concept"][:trained]
        yield from table((list(row.values()) for row in rows), list(rows[0]))
        yield ""


def _closing_lines(facts: Record) -> Iterator[str]:
    """Yield the summary of a training run: the concepts with too few examples, and the validation scores."""
    validation, few = facts["validation"], facts["few_examples"]
    if few:
        more = f" and {len(few) - _NAMED_CONCEPTS} more" if len(few) > _NAMED_CONCEPTS else ""
        yield f"too few examples to learn well: {cell(few[:_NAMED_CONCEPTS])}{more}"
    if not validation:
        uncalibrated = "" if facts["calibrated"] else " and scores are uncalibrated"
        yield f"no labelled photos were held out, so there are no validation scores{uncalibrated}"
        return
    rows = (
        [title, *(validation[name][metric] for metric in _METRICS), "<- kept" if name == facts["refine"] else ""]
        for name, title in _ROW_TITLES.items()
        if name in validation
    )
    yield from table(rows, (f"{validation['images']} validation photos", *_METRICS, ""))
