"""``gpu-hcp export``"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.core.errors import UsageError

if TYPE_CHECKING:
    from gpu_hcp.index.photos import IndexedPhoto

SUMMARY = "write out the tags that an index holds"
EXAMPLES = """\
examples:
  gpu-hcp export photos.idx --out tags.parquet
  gpu-hcp export photos.idx --top 3 | head
  gpu-hcp export photos.idx --xmp --dry-run
"""
_PLACE = [name for name in output.PLACE_COLUMNS if name != "key"]


def add_arguments(parser: ArgumentParser) -> None:
    options.add_index(parser)
    target = parser.add_mutually_exclusive_group()
    options.add_out(target)
    target.add_argument("--xmp", action="store_true", help="merge the confident tags into XMP sidecars")
    parser.add_argument(
        "--sidecar",
        choices=("stem", "full"),
        help="name new sidecars a.xmp (stem) or a.jpg.xmp (full, the default)",
    )
    parser.add_argument("--dry-run", action="store_true", help="with --xmp: name the changes, and make none")
    options.add_tag_choice(parser)


def run(args: Namespace) -> int:
    from gpu_hcp.core.progress import progress_bar

    if (args.sidecar or args.dry_run) and not args.xmp:
        raise UsageError("--sidecar and --dry-run need --xmp")
    if args.boxes and args.xmp:
        raise UsageError("sidecars hold keywords, and no boxes. Leave out --boxes, or use --out")
    options.check_out(args.out, [])
    index = gpu_hcp.Index.open(args.index, verify=False)
    confident = args.confident or (args.xmp and args.top is None)
    photos = index.annotations(args.top or options.DEFAULT_TAGS, confident=confident, boxes=args.boxes)
    with progress_bar("exporting", len(index), not args.quiet and bool(args.out or args.xmp)) as bar:
        counted = (photo for photo in photos if bar.update() or True)
        if args.xmp:
            return _write_sidecars(args, counted) or output.code_after_reading(index)
        records = (output.tag_record(photo) | {name: getattr(photo, name) for name in _PLACE} for photo in counted)
        output.show_tags(args, output.with_key(records), output.TAG_COLUMNS + output.PLACE_COLUMNS)
    return output.code_after_reading(index)


def _write_sidecars(args: Namespace, photos: Iterable["IndexedPhoto"]) -> int:
    from gpu_hcp.exports.sidecars import write_sidecars
    from gpu_hcp.io.images import member_key

    counts = dict.fromkeys(("created", "updated", "unchanged", "failed", "skipped"), 0)

    def files() -> Iterable[tuple[str, list[str]]]:
        for photo in photos:
            if photo.root is None or member_key(photo.path) is not None:
                counts["skipped"] += 1
            else:
                yield photo.image, [tag.concept for tag in photo.tags]

    for image, status, detail in write_sidecars(files(), args.sidecar or "full", args.dry_run):
        counts[status] += 1
        if status == "failed":
            output.report_problems("failed", [(image, detail)])
        elif args.dry_run and status != "unchanged":
            output.note(args, f"would be {status}: {detail}")
    if counts["skipped"]:
        output.warn(f"rows with no file of their own, such as tar members, got no sidecar: {counts['skipped']}")
    output.show_fields(args, counts | {"dry_run": args.dry_run})
    return output.DONE_WITH_PROBLEMS if counts["failed"] else 0
