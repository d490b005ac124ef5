"""The ``gpu-hcp index`` command, which creates an index or brings one up to date."""

import json
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import gpu_hcp
from gpu_hcp.cli import options, output
from gpu_hcp.core.errors import GpuHcpError, StorageError, UsageError
from gpu_hcp.core.urls import is_url
from gpu_hcp.export.records import json_line, write_records
from gpu_hcp.features.names import REGIONS

if TYPE_CHECKING:
    from gpu_hcp.collection import Index
    from gpu_hcp.model.model import Model

SUMMARY = "tag photos into a searchable index, or bring one up to date"
EXAMPLES = """\
Run it again to resume after an interruption, or to take in new, edited and moved photos.

examples:
  gpu-hcp index photos/ --out photos.idx
  gpu-hcp index photos/ --out photos.idx --prune --quiet
  gpu-hcp index photos/ --out photos.idx --exclude thumbnails --exclude '*.gif' --dry-run --ignored ignored.csv
  gpu-hcp index archive/ --videos --out archive.idx
  gpu-hcp index 'crawl/*.parquet' --image-column url --key-column uid --out crawl.idx
  gpu-hcp index /mnt/new --out photos.idx --relocate /mnt/old /mnt/new
  gpu-hcp index s3://bucket/photos --shard 3/16 --out part-3.idx
  gpu-hcp index shards/ --model scenes.h5 --out big.idx --executor ray
"""
_ADVISED = "advised"
"""The name of an empty file in an index's folder, which records that ``_advise_once`` has given its advice."""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_images(parser)
    add("--out", required=True, type=options.path, metavar="INDEX", help="the index's folder")
    options.add_model(parser)
    options.add_regions(parser, str(REGIONS))
    add("--prune", action="store_true", help="remove the rows of photos that have gone from IMAGES")
    what = "the most of a root's rows that may be removed, from 0 to 1 (default: a tenth, or a few rows)"
    add("--max-prune", type=options.fraction, metavar="SHARE", help=what)
    add("--prune-excluded", action="store_true", help="remove the rows that --exclude matches")
    add("--exclude", action="append", default=[], metavar="GLOB", help="skip such files and folders; repeatable")
    add(
        "--ignored",
        type=_list_file,
        metavar="FILE",
        help="list every ignored file with the reason: .csv, or JSON Lines",
    )
    add("--dry-run", action="store_true", help="count what would be done; decode and change nothing")
    add("--shard", metavar="K/N", help="take part K of N, from 0, into an index of its own; see merge")
    add("--retry-failed", action="store_true", help="try photos that failed before again")
    add(
        "--relocate",
        nargs=2,
        type=options.path,
        metavar=("OLD", "NEW"),
        help="the photos in OLD are now in NEW",
    )
    add("--executor", choices=("local", "ray"), default="local", help="ray uses several GPUs or machines")
    add("--ray-address", metavar="HOST:PORT", help="a Ray cluster to join (default: start one here)")
    options.add_computing(parser)


def _list_file(text: str) -> str:
    """Parse the value of ``--ignored``, which must not be a photo's name."""
    from gpu_hcp.readers.exclusion import PICKED_EXTENSIONS

    if text.lower().endswith(PICKED_EXTENSIONS):
        raise ArgumentTypeError(f"{text!r} is the name of a photo, and the list would replace it")
    return options.path(text)


def run(args: Namespace) -> int:
    options.check_device(args.device if args.executor == "local" else "auto")
    if args.max_prune is not None and not (args.prune or args.prune_excluded):
        raise UsageError("--max-prune limits --prune. Give both")
    options.check_out(args.ignored, [args.model, *options.word_files(args), *args.images])
    # Ray prints notices about dead workers to standard output, which is reserved for the counts.
    with _listing_ignored(args) as on_ignored, _opened(args) as index, redirect_stdout(sys.stderr):
        update = index.update(
            args.images,
            **options.containers(args),
            prune=args.prune,
            max_prune=args.max_prune,
            prune_excluded=args.prune_excluded,
            retry_failed=args.retry_failed,
            relocate=args.relocate,
            exclude=args.exclude,
            shard=args.shard,
            on_ignored=on_ignored,
            dry_run=args.dry_run,
            executor=args.executor,
            ray_address=args.ray_address,
            **options.computing(args),
        )
        if not (update.found or update.found_any or len(index)):
            for warning in update.warnings:
                output.warn(warning)
            raise options.no_photos(args.images)
    for folder, count in update.removed_by_folder.items():
        output.warn(f"rows {'to remove' if args.dry_run else 'removed'} from {folder}: {count}")
    for warning in update.warnings:
        output.warn(warning)
    code = output.report_problems("would fail" if args.dry_run else "failed", update.failures)
    if known := update.failed - update.new_failed:
        output.note(args, f"failures known from earlier runs: {known}. gpu-hcp info lists them")
    counts = update.counts()
    if output.for_people(args):
        del counts["removed_by_folder"]
    output.show_fields(args, counts)
    return code


@contextmanager
def _listing_ignored(args: Namespace) -> Iterator[Callable[[str, str], object] | None]:
    """Yield a callback that collects ignored files for ``--ignored``, or None without that option.

    The list is written even if the run fails, as it does when every file is ignored.
    """
    if not args.ignored:
        yield None
        return
    with TemporaryFile("w+") as spool:
        try:
            yield lambda path, reason: spool.write(json_line({"path": path, "reason": reason}) + "\n")
        except GpuHcpError:
            if spool.tell():
                _write_ignored(args, spool)
            raise
        _write_ignored(args, spool)


def _write_ignored(args: Namespace, spool: IO[str]) -> None:
    spool.seek(0)
    write_records(args.ignored, map(json.loads, spool), ("path", "reason"))


@contextmanager
def _opened(args: Namespace) -> Iterator["Index"]:
    """Open the index, or create it. A new one is removed again if the run fails before it has any row."""
    from gpu_hcp.index.folder import check_vacant, erase_if_empty, folder_named, is_index
    from gpu_hcp.readers.partitions import Part

    folder = folder_named(args.out) if is_url(args.out) else Path(args.out)
    if args.shard is not None:
        Part.given(args.shard)
    if is_index(folder):
        index = gpu_hcp.Index.open(folder, args.device, verify=False)
        _refuse_other_model(args, index)
        _advise_once(args, index)
        yield index
        return
    check_vacant(folder)
    if not args.ignored:  # With --ignored the run goes on, so that its list explains why there are no photos.
        options.check_images(args)
    if args.dry_run:
        options.check_model(args)
        yield gpu_hcp.Index.unwritten(folder)
        return
    existed = folder.exists()
    # A Ray driver need not have the device that its workers use.
    driver_device = args.device if args.executor == "local" else "auto"
    model = options.load_model(args, driver_device)
    if args.regions and not model.has_patches:
        output.warn(f"this {model.record.method} model on {model.record.features} features has no regions to keep")
    index = gpu_hcp.Index.create(folder, model, regions=args.regions)
    if driver_device != args.device:
        index = gpu_hcp.Index.open(folder, args.device)
    try:
        yield index
    except Exception:
        erase_if_empty(folder, keep_folder=existed)
        raise


def _refuse_other_model(args: Namespace, index: "Index") -> None:
    """Raise StorageError if the options ask for another model or number of regions than the index has."""
    if args.regions not in (None, index.regions):
        raise StorageError(
            f"{args.out} keeps {index.regions} regions a photo, not {args.regions}. Leave out --regions, "
            f"or change it with gpu-hcp rescore --regions {args.regions}"
        )
    if option := _conflicting_option(args, index):
        what = {"add": "list of added words", "drop": "list of dropped words"}.get(option, option)
        raise StorageError(
            f"{args.out} was made with another {what}, and scores of two models cannot be compared. "
            f"Leave out --{option} to go on with the index's own, "
            "or change it with gpu-hcp rescore"
        )


def _conflicting_option(args: Namespace, index: "Index") -> str | None:
    """Return the name of an option that conflicts with the index's model, or None."""
    options.check_model(args)
    if not (args.model or args.preset or any(options.word_files(args))):
        return None
    if args.preset and (index.model.spec is None or args.preset != index.model.spec.preset):
        return "preset"
    if args.model and not index.model.is_made_of(gpu_hcp.Model.load(args.model)):
        return "model"
    return _conflicting_words(args, index.model) if any(options.word_files(args)) else None


def _conflicting_words(args: Namespace, model: "Model") -> str | None:
    """Return the name of an option that asks for other words than the model has, or None."""
    from gpu_hcp.tagging.word_choice import WordChoice
    from gpu_hcp.training.from_words import WordChanges, users_words
    from gpu_hcp.training.stored_words import choice_of

    stored, listed = choice_of(model.untaught), users_words(args.vocabulary, args.language)
    changes = WordChanges.read(args.add, args.drop, args.language)
    choice = changes.applied_to(WordChoice(listed) if listed else stored, model.spec, "cpu")
    wanted, added = choice.vocabulary(), changes.added.concepts if changes.added else []
    if set(added).intersection(wanted.concepts).difference(model.concepts):
        return "add"
    if changes.dropped and set(stored.vocabulary().concepts).difference(wanted.concepts):
        return "drop"
    if listed:
        vocabulary = model.untaught.record.vocabulary
        if model.record.method != "zero-shot" or set(wanted.concepts) != set(model.untaught.concepts):
            return "vocabulary"
        if vocabulary and (wanted.kinds, wanted.synonyms) != (vocabulary.kinds, vocabulary.synonyms):
            return "vocabulary"
    return "language" if args.language and choice.own.languages != stored.own.languages else None


def _advise_once(args: Namespace, index: "Index") -> None:
    """Tell the owner of an index whose zero-shot model is of an earlier format, once, how to get better tags."""
    mark = Path(args.out, _ADVISED)
    if args.quiet or args.dry_run or index.model_format not in (1, 2) or mark.exists():
        return
    from gpu_hcp.training.stored_words import is_from_words

    model, command = index.model.untaught, f"gpu-hcp rescore {shlex.quote(args.out)}"
    if (model.record.method, model.record.features, index.model_format) == ("zero-shot", "siglip", 1):
        command += " --preset balanced" if is_from_words(model) else " --preset balanced --vocabulary FILE"
    elif not (is_from_words(model) and model.spec and model.spec.preset):
        return
    output.note(args, f"this index keeps its own, older model. For better tags, run: {command}")
    with suppress(OSError):
        mark.touch()
