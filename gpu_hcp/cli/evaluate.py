"""The ``gpu-hcp evaluate`` command, which measures a model or a file of scores on labelled photos."""

from argparse import ArgumentParser, Namespace

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import UsageError
from gpu_hcp.export.records import write_records

SUMMARY = "measure a model, or anyone's scores, on labelled photos"
EXAMPLES = """\
examples:
  gpu-hcp evaluate test.json --model scenes.h5 --out report.html
  gpu-hcp evaluate test.json --model scenes.h5 --refine none
  gpu-hcp evaluate test.json --model scenes.h5 --task retrieval --metric fused
  gpu-hcp evaluate test.csv --scores mine.jsonl --model scenes.h5      your scores, with this model's walk
"""
_COLUMNS = ("concept", "images", "predicted", "precision", "recall", "average_precision")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_labels(parser)
    add("--model", type=options.path, help="a model made by train")
    add("--scores", type=options.path, metavar="FILE", help="predictions, in a shape that annotate writes")
    add("--task", choices=("annotation", "retrieval"), default="annotation", help="default annotation")
    options.add_top(parser, f"tags for each photo (default {options.DEFAULT_TAGS})")
    add("--confident", action="store_true", help="also measure the tags that reach their thresholds")
    add("--refine", choices=options.REFINEMENTS, help="in place of the model's own, to see what context adds")
    add("--metric", choices=options.METRICS, default="emd", help="for retrieval, the distance (default emd)")
    add(
        "--relevance",
        choices=("auto", "tags", "category"),
        default="auto",
        help="for retrieval, what makes a match right: shared tags, or the same category (default auto)",
    )
    options.add_out(parser, what="write the results by concept to")
    options.add_computing(parser)


def run(args: Namespace) -> int:
    if not args.model and not args.scores:
        raise UsageError("give --model MODEL or --scores FILE to measure")
    if args.out and args.task == "retrieval":
        raise UsageError("--out holds results by concept, which retrieval has not. Redirect the output instead")
    options.check_out(args.out, [args.labels, args.model, args.scores])
    model = gpu_hcp.Model.load(args.model, device=args.device) if args.model else None
    if model is not None and not args.scores:
        output.note(args, f"device: {model.device}")
    evaluation = gpu_hcp.evaluate(
        args.labels,
        model,
        scores=args.scores,
        images=args.images,
        task=args.task,
        top=args.top or options.DEFAULT_TAGS,
        confident=args.confident,
        refine=args.refine,
        metric=args.metric,
        relevance=args.relevance,
        unlisted=args.unlisted,
        split=args.split,
        tag_separator=args.tag_separator,
        strict=args.strict,
        **options.computing(args),
    )
    code = output.report_problems("skipped", evaluation.skipped)
    if "left_out" in evaluation.metrics:
        output.note_partial_labels(args, evaluation.metrics["left_out"])
    if output.wants(args, ".html"):
        from gpu_hcp.web.pages.evaluation import write_evaluation

        write_evaluation(args.out, args.labels, evaluation.metrics, evaluation.by_concept, evaluation.mistakes)
    elif args.out:
        write_records(args.out, evaluation.by_concept, _COLUMNS)
    if args.out:
        output.note_written(args)
    output.show_fields(args, evaluation.metrics)
    return code
