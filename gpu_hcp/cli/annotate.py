"""The ``gpu-hcp annotate`` command, which tags photos without making an index."""

from argparse import ArgumentParser, Namespace
from collections.abc import Generator
from contextlib import closing

from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import UsageError
from gpu_hcp.export.records import TAG_COLUMNS, Record

SUMMARY = "tag photos"
EXAMPLES = """\
examples:
  gpu-hcp annotate photos/ --out tags.html
  gpu-hcp annotate photos/ --vocabulary birds.txt --top 1
  gpu-hcp annotate photos/ --add our-words.txt --preset fast --boxes
  gpu-hcp annotate photos/ --vocabulary tiere.txt --language de --preset accurate
  gpu-hcp annotate a.jpg shard.tar --model scenes.h5 --confident --out tags.csv
  gpu-hcp annotate holiday/ --videos --out moments.html
  find photos -name '*.jpg' -mtime -1 | gpu-hcp annotate @-
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_images(parser)
    options.add_model(parser)
    options.add_tag_choice(parser)
    parser.add_argument("--reasons", action="store_true", help="give each tag its blobset; for Apriori on a preset")
    options.add_out(parser)
    options.add_computing(parser)


def run(args: Namespace) -> int:
    from gpu_hcp.readers.container_listings import Listings

    options.check_out(args.out, [args.model, *options.word_files(args), *args.images])
    if args.reasons and args.out and not output.wants(args, ".jsonl"):
        raise UsageError("reasons are nested, so they need --out FILE.jsonl, or standard output")
    options.check_images(args)
    model = options.load_model(args, args.device)
    output.note(args, f"device: {model.device}")
    top, code = args.top or options.DEFAULT_TAGS, 0

    annotations = model.annotate(
        args.images,
        top,
        confident=args.confident,
        boxes=args.boxes,
        reasons=args.reasons,
        **options.containers(args),
        **options.computing(args),
    )

    def records() -> Generator[Record, None, None]:
        nonlocal code
        annotation = None
        for annotation in annotations:
            if annotation.error is None:
                times = {} if annotation.start is None else {"start": annotation.start, "end": annotation.end}
                yield output.tag_record(annotation) | times
            else:
                code = output.report_problems("failed", [(annotation.image, annotation.error)])
        if annotation is None:
            raise options.no_photos(args.images)

    # Both are closed here, so that after Ctrl-C the workers and the progress bar stop before the last message.
    with closing(annotations), closing(records()) as tagged:
        columns = (*TAG_COLUMNS, "key", *(("start", "end") if args.videos else ()))
        output.show_tags(args, output.with_key(tagged), columns, Listings.given(**options.containers(args)))
    return code
