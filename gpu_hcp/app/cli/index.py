"""``gpu-hcp index``"""

import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import gpu_hcp
from gpu_hcp.app.cli import options, output
from gpu_hcp.core.errors import StorageError

if TYPE_CHECKING:
    from gpu_hcp.collection import Index

SUMMARY = "tag photos into a searchable index, or bring one up to date"
EXAMPLES = """\
Run it again to resume after an interruption, or to take in new, edited and moved photos.

examples:
  gpu-hcp index photos/ --out photos.idx
  gpu-hcp index photos/ --out photos.idx --prune --quiet
  gpu-hcp index /mnt/new --out photos.idx --relocate /mnt/old /mnt/new
  gpu-hcp index shards/ --model scenes.h5 --out big.idx --executor ray
"""
_ADVISED = "advised"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_images(parser)
    add("--out", required=True, type=options.path, metavar="INDEX", help="the index's folder")
    options.add_model(parser)
    add("--prune", action="store_true", help="remove the rows of photos that have gone from IMAGES")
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


def run(args: Namespace) -> int:
    options.check_device(args.device if args.executor == "local" else "auto")
    # Ray prints its notices of dead workers, and standard output is for the counts.
    with _opened(args) as index, redirect_stdout(sys.stderr):
        update = index.update(
            args.images,
            prune=args.prune,
            retry_failed=args.retry_failed,
            relocate=args.relocate,
            executor=args.executor,
            ray_address=args.ray_address,
            **options.computing(args),
        )
        if not update.found and not len(index):
            raise options.no_photos(args.images)
    for warning in update.warnings:
        output.warn(warning)
    code = output.report_problems("failed", update.failures)
    if known := update.failed - update.new_failed:
        output.note(args, f"failures known from earlier runs: {known}. gpu-hcp info lists them")
    output.show_fields(args, update.counts())
    return code


@contextmanager
def _opened(args: Namespace) -> Iterator["Index"]:
    """Opens the index, or creates it. A new one is taken back if the run fails before any row."""
    from gpu_hcp.index.folder import check_vacant, erase_if_empty, is_index

    folder = Path(args.out)
    if is_index(folder):
        index = gpu_hcp.Index.open(folder, args.device, verify=False)
        _refuse_other_model(args, index)
        _advise_once(args, index)
        yield index
        return
    check_vacant(folder)
    options.check_images(args.images)
    existed = folder.exists()
    # A Ray driver need not have the device that its workers use.
    here = args.device if args.executor == "local" else "auto"
    index = gpu_hcp.Index.create(folder, options.load_model(args, here))
    try:
        yield index if here == args.device else gpu_hcp.Index.open(folder, args.device)
    except Exception:
        erase_if_empty(folder, keep_folder=existed)
        raise


def _refuse_other_model(args: Namespace, index: "Index") -> None:
    if option := _differing(args, index):
        what = "list of added words" if option == "add" else option
        raise StorageError(
            f"{args.out} was made with another {what}, and scores of two models cannot be compared. "
            f"Leave out --{option} to go on with the index's own, "
            "or change it with gpu-hcp rescore"
        )


def _differing(args: Namespace, index: "Index") -> str | None:
    """The option, if any, that names something else than the index has."""
    options.check_model(args)
    if not (args.model or args.vocabulary or args.add or args.preset):
        return None
    from gpu_hcp.io.labels import Vocabulary, read_vocabulary

    own, added = index.model, read_vocabulary(args.add) if args.add else Vocabulary()
    if args.preset and args.preset != (own.spec and own.spec.preset):
        return "preset"
    if not set(added.concepts) <= set(own.concepts):
        return "add"
    if args.model and not own.is_made_of(gpu_hcp.Model.load(args.model)):
        return "model"
    if args.vocabulary:
        words = read_vocabulary(args.vocabulary).joined(added)
        stored = own.record.vocabulary
        if own.record.method != "zero-shot" or set(words.concepts) != set(own.concepts):
            return "vocabulary"
        if stored and (words.kinds, words.synonyms) != (stored.kinds, stored.synonyms):
            return "vocabulary"
    return None


def _advise_once(args: Namespace, index: "Index") -> None:
    """An index of the first SigLIP goes on with it, but its owner should hear that there is better."""
    mark = Path(args.out, _ADVISED)
    if args.quiet or mark.exists():
        return
    record = index.model.record
    if (record.format_version, record.method, record.features) == (1, "zero-shot", "siglip"):
        words = " --vocabulary FILE" * bool(index.model.context.frequency.any())
        command = f"gpu-hcp rescore {shlex.quote(args.out)} --preset balanced{words}"
        output.note(args, f"this index keeps its own, older model. For better tags, run: {command}")
        with suppress(OSError):
            mark.touch()
