"""The ``gpu-hcp export`` command, which writes an index's tags to a file, to XMP sidecars or to a data set."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import filters, options, output
from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.core.files import replacing
from gpu_hcp.export.records import TAG_COLUMNS
from gpu_hcp.search.query import Filters, Query

if TYPE_CHECKING:
    from gpu_hcp.collection import Index
    from gpu_hcp.export.sidecars.export import SidecarExport
    from gpu_hcp.search.photo_columns import PhotoBlock, PhotoColumns

SUMMARY = "write out the tags that an index holds"
EXAMPLES = """\
examples:
  gpu-hcp export photos.idx --out tags.parquet
  gpu-hcp export photos.idx --top 3 | head
  gpu-hcp export photos.idx --xmp --dry-run
  gpu-hcp export photos.idx --since 688983356 --out changes.jsonl
  gpu-hcp export photos.idx --embeddings --with dog --out dogs.parquet
  gpu-hcp export photos.idx --sample 1000 --format imagefolder --out subset
  gpu-hcp export photos.idx --sample 200 --format label-studio --out to-label
"""
FORMATS = "imagefolder", "label-studio"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    target = parser.add_mutually_exclusive_group()
    what = f"write a {options.one_of(options.RECORD_SUFFIXES)} file, or with --format a new folder"
    target.add_argument("--out", type=options.path, metavar="PATH", help=what)
    target.add_argument("--xmp", action="store_true", help="merge the confident tags into XMP sidecars")
    what = "copy the photos to the folder --out, with their confident tags, for Hugging Face or Label Studio"
    parser.add_argument("--format", choices=FORMATS, help=what)
    what = "only N of the photos that pass the filters, chosen to cover them"
    parser.add_argument("--sample", type=options.at_least(1), metavar="N", help=what)
    parser.add_argument(
        "--sidecar",
        choices=("stem", "full"),
        help="name new sidecars a.xmp (stem) or a.jpg.xmp (full, the default)",
    )
    parser.add_argument("--dry-run", action="store_true", help="with --xmp: name the changes, and make none")
    options.add_tag_choice(parser)
    what = "only what has changed after it, as added, updated or removed"
    parser.add_argument("--since", type=options.at_least(0), metavar="GENERATION", help=what)
    parser.add_argument("--embeddings", action="store_true", help="one row a photo, with its embedding; for .parquet")
    filters.add_filters(parser)


def run(args: Namespace) -> int:
    from gpu_hcp.core.progress import progress_bar

    _check_options(args)
    filter_options = filters.filters_of(args)
    changes = [] if args.since is None else ["change"]
    index = gpu_hcp.Index.open(args.index, verify=False)
    top, code = args.top or options.DEFAULT_TAGS, 0
    confident = args.confident or (bool(args.xmp or args.format) and args.top is None)
    total = None if changes or any(filter_options.values()) else min(len(index), args.sample or len(index))
    with progress_bar("exporting", total, not args.quiet and bool(args.out or args.xmp)) as bar:
        if args.format:
            code = _write_dataset(args, index, top, confident, filter_options, bar.update)
        elif args.embeddings:
            from gpu_hcp.export.parquet import write_batches
            from gpu_hcp.search.arrow import TYPES

            reader = index.to_arrow(
                [*TYPES, "embedding", *changes],
                top=top,
                confident=confident,
                since=args.since,
                sample=args.sample,
                **filter_options,
            )
            with replacing(args.out) as stream:
                write_batches(stream, reader, bar.update)
            output.note_written(args)
        elif args.xmp:
            from gpu_hcp.export.sidecars.export import SidecarExport

            export = SidecarExport(index, Path(args.index), top, confident, args.since, filter_options)
            code = _write_sidecars(args, export, bar.update)
        elif args.boxes or output.wants(args, ".html") or (not args.out and output.for_people(args)):
            photos = index.annotations(
                top, confident=confident, boxes=args.boxes, since=args.since, sample=args.sample, **filter_options
            )
            counted = (photo for photo in photos if bar.update() or True)
            names = [name for name in [*output.field_columns(), *changes] if name != "key"]
            records = (output.tag_record(photo) | {name: getattr(photo, name) for name in names} for photo in counted)
            output.show_tags(
                args, output.with_key(records), [*TAG_COLUMNS, *output.field_columns(), *changes], index.listings
            )
        else:
            names = ["tags", *output.field_columns(), *changes]
            columns = index.photo_columns(names, top, confident, args.since, Query.of(**filter_options), args.sample)
            _write_columns(args, columns, bar.update)
    output.note(args, f"generation: {index.generation}")
    return code or output.code_after_reading(index)


def _check_options(args: Namespace) -> None:
    """Refuse options that do not go together, and an ``--out`` that cannot be written."""
    if (args.sidecar or args.dry_run) and not args.xmp:
        raise UsageError("--sidecar and --dry-run need --xmp")
    if args.boxes and args.xmp:
        raise UsageError("sidecars hold keywords, and no boxes. Leave out --boxes, or use --out")
    if args.sample and args.xmp:
        raise UsageError("--xmp writes a sidecar for every photo that passes the filters. Leave out --sample")
    if args.format:
        from gpu_hcp.export.datasets.new_folder import check_new_folder

        if not args.out or args.embeddings:
            raise UsageError("--format needs --out DIR, and does not go with --xmp or --embeddings")
        return check_new_folder(args.out)
    if args.out and Path(args.out).suffix.lower() not in options.RECORD_SUFFIXES:
        raise UsageError(
            f"--out {args.out!r} does not end in {options.one_of(options.RECORD_SUFFIXES)}. For a folder, give --format"
        )
    if args.embeddings and (args.boxes or not output.wants(args, ".parquet")):
        raise UsageError("--embeddings needs --out FILE.parquet, and gives no boxes")
    if args.since is not None and output.wants(args, ".html"):
        raise UsageError("a page cannot show what was removed. Write the changes as .jsonl, .csv or .parquet")
    options.check_out(args.out, [])


def _write_dataset(
    args: Namespace, index: "Index", top: int, confident: bool, chosen: Filters, on_photo: Callable[[], object]
) -> int:
    """Write the folder that ``--format`` asks for, print its counts, and return the exit code."""
    from gpu_hcp.export.datasets.writing import write_dataset

    def report(image: str, reason: str) -> None:
        output.report_problems("failed", [(image, reason)])

    photos = index.annotations(
        top, confident=confident, boxes=args.boxes, since=args.since, sample=args.sample, **chosen
    )
    counts = write_dataset(index, photos, args.out, args.format, args.boxes, report, on_photo)
    output.show_fields(args, asdict(counts))
    output.note_written(args)
    real = Path(os.path.realpath(args.out))
    if root := next((root for root in index.roots if real.is_relative_to(os.path.realpath(root))), None):
        output.warn(
            f"{args.out} is inside {root}, so indexing that folder will add the copies. Move it, or --exclude it"
        )
    return output.DONE_WITH_PROBLEMS if counts.failed else 0


def _write_columns(args: Namespace, photos: "PhotoColumns", advance: Callable[[int], object]) -> None:
    """Write the photos to ``--out`` or print them as JSON Lines, and call ``advance`` with each block's count."""
    from gpu_hcp.export.text_columns import csv_chunks, json_lines_chunks

    def counted(blocks: "Iterator[PhotoBlock]") -> "Iterator[PhotoBlock]":
        for block in blocks:
            yield block
            advance(len(block.fields))

    photos = photos._replace(blocks=counted(photos.blocks))
    if not args.out:
        return output.show_ascii(json_lines_chunks(photos))
    with replacing(args.out) as stream:
        if output.wants(args, ".parquet"):
            from gpu_hcp.export.parquet import write_tag_table

            write_tag_table(stream, photos)
        elif output.wants(args, ".csv"):
            stream.writelines(csv_chunks(photos))
        else:
            stream.writelines(json_lines_chunks(photos))
    output.note_written(args)


def _write_sidecars(args: Namespace, export: "SidecarExport", on_row: Callable[[], object]) -> int:
    """Run a sidecar export, print its counts, and return the exit code."""
    counts = dict.fromkeys(("created", "updated", "unchanged", "failed", "skipped"), 0)
    for image, status, detail in export.run(args.sidecar or "full", args.dry_run, on_row):
        counts[status] += 1
        if status in ("failed", "skipped"):
            output.report_problems(status, [(image, detail)])
        elif args.dry_run and status != "unchanged":
            output.note(args, f"would be {status}: {detail}")
    if export.without_file:
        counts["skipped"] += export.without_file
        output.warn(
            f"rows with no file of their own, such as tar members and URLs, got no sidecar: {export.without_file}"
        )
    output.show_fields(args, counts | {"dry_run": args.dry_run})
    if not args.dry_run:
        _save_retries(args, export)
    return output.DONE_WITH_PROBLEMS if export.to_retry else 0


def _save_retries(args: Namespace, export: "SidecarExport") -> None:
    """Store the photos to retry. Failing to do so matters only if there are some, and is an error with ``--since``."""
    try:
        export.save_retries()
    except StorageError as error:
        if not export.to_retry:
            return
        message = f"the photos named above could not be noted for the next export: {error}"
        if args.since is None:
            return output.warn(f"{message}. Export them again without --since")
        # A script that went on to the next generation would never come back to these photos.
        raise StorageError(f"{message}. Export again with --since {args.since}") from error
