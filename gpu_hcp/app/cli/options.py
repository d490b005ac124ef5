"""Arguments that several commands share, and the checks on them that come before any work."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpu_hcp
from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import check_writable
from gpu_hcp.core.urls import checked_url, is_url
from gpu_hcp.methods.feature_names import MAX_REGIONS, PRESETS

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

RECORD_SUFFIXES = (".jsonl", ".csv", ".parquet", ".html")
DEFAULT_TAGS = 5
REFINEMENTS = ("none", "walk", "learned")
METRICS = ("emd", "sinkhorn", "l1", "cosine", "fused")


def at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise ArgumentTypeError(f"{text!r} is not a whole number of {minimum} or more")
        return int(text)

    return parse


def fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number from 0 to 1, such as 0.5")


def path(text: str) -> str:
    """An unset shell variable gives an empty name, which would otherwise mean the current folder."""
    if not text:
        raise ArgumentTypeError("the name is empty")
    if is_url(text.removeprefix("@")):
        try:
            checked_url(text.removeprefix("@"))
        except UsageError as error:
            raise ArgumentTypeError(str(error)) from None
    # A shell leaves the ~ in --out=~/tags.csv, and in anything quoted.
    return os.path.expanduser(text) if text.startswith("~/") else text


def add_images(parser: ArgumentParser) -> None:
    parser.add_argument(
        "images",
        nargs="+",
        type=path,
        metavar="IMAGES",
        help="photos, folders, .tar shards, their URLs, patterns of those, @LIST of paths, or @- for stdin",
    )


def check_images(images: Sequence[str]) -> None:
    """Refuses a mistyped or empty folder before a model is loaded, which can mean a download."""
    from gpu_hcp.io.workers.process import start_one

    start_one()  # It starts up while the model loads.
    from gpu_hcp.io.images import Finder
    from gpu_hcp.io.images.patterns import Patterns
    from gpu_hcp.io.images.shards import is_shard

    # A list may be a pipe, which can be read only once, and a shard's listing a download.
    if any(name.startswith("@") or (is_url(name) and is_shard(name)) for name in images):
        for name in images:
            Patterns().expand(name)  # It refuses a range that is too large.
        return
    if (first := next(iter(Finder(images)), None)) is None:
        raise no_photos(images)
    if first.error and is_url(first.name) and len(images) == 1 and not first.path:
        raise InputError(f"{first.name}: {first.error}")


def no_photos(images: Sequence[str]) -> InputError:
    return InputError(f"there are no photos in {', '.join(images)}. Give photos, or folders that hold some")


def add_index(parser: ArgumentParser) -> None:
    parser.add_argument("index", type=path, metavar="INDEX", help="an index's folder")


def add_model(parser: ArgumentParser, default: str = "zero-shot, with everyday words") -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--model", type=path, help=f"a model made by train (default: {default})")
    group.add_argument(
        "--vocabulary",
        type=path,
        metavar="FILE",
        help="zero-shot, with these concepts: a list, or Lightroom's keywords",
    )
    add_words_and_preset(parser)


def add_words_and_preset(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--add", type=path, metavar="FILE", help="more concepts, found by name; written as a vocabulary"
    )
    parser.add_argument("--preset", choices=PRESETS, help="balanced (default), or fast, which misses more small things")


def add_regions(parser: ArgumentParser, default: str) -> None:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) > MAX_REGIONS:
            raise ArgumentTypeError(f"{text!r} is not a whole number from 0 to {MAX_REGIONS}")
        return int(text)

    what = f"region embeddings kept for each photo (default {default}); 0 keeps the whole photo's alone"
    parser.add_argument("--regions", type=parse, metavar="N", help=what)


def check_model(args: Namespace) -> None:
    if args.model and args.preset:
        raise UsageError("a model has its own backbone. Give --model or --preset, not both")


def load_model(args: Namespace, device: str) -> "Model":
    """The model that ``add_model``'s options name."""
    check_model(args)
    if args.model:
        return with_added(args, gpu_hcp.Model.load(args.model, device=device))
    return gpu_hcp.train(
        method="zero-shot",
        preset=args.preset,
        vocabulary=args.vocabulary,
        add=args.add,
        device=device,
        progress=not args.quiet,
    )


def with_added(args: Namespace, model: "Model") -> "Model":
    if not args.add:
        return model
    from gpu_hcp.io.labels import read_vocabulary
    from gpu_hcp.model.words import with_words

    return with_words(model, read_vocabulary(args.add), not args.quiet)


def add_labels(parser: ArgumentParser, required: bool = True) -> None:
    add = parser.add_argument
    add(
        "labels",
        nargs=None if required else "?",
        type=path,
        metavar="LABELS",
        help="a file or folder: COCO, VOC, YOLO, CVAT, Label Studio, CSV, a folder a concept, keywords and more",
    )
    add("--images", type=path, metavar="DIR", help="where the photos are, if not beside LABELS or in images/")
    add(
        "--unlisted",
        choices=("absent", "unknown"),
        help="what a concept missing from a photo's labels means (default absent; unknown for XMP)",
    )
    add(
        "--split",
        metavar="NAME",
        help="the part of a set that states its splits (default: train's, or the held-out one)",
    )
    add("--tag-separator", metavar="S", help="what stands between a photo's tags, such as ' '")
    add("--strict", action="store_true", help="stop at a bad label or photo; do not skip it")


def add_top(parser: _ActionsContainer, what: str) -> None:
    """``--top`` is None unless given, or argparse would not see ``--top 5`` clash with another option."""
    parser.add_argument("--top", type=at_least(1), metavar="N", help=what)


def add_tag_choice(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    add_top(group, f"tags for each photo (default {DEFAULT_TAGS})")
    group.add_argument("--confident", action="store_true", help="every tag that reaches its own threshold")
    parser.add_argument("--boxes", action="store_true", help="give each tag the box where its concept shows most")


def add_out(parser: _ActionsContainer, suffixes: Sequence[str] = RECORD_SUFFIXES, what: str = "write") -> None:
    listed = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"

    def parse(text: str) -> str:
        name = path(text)  # First, as the message below would repeat a URL's secret.
        if Path(name).suffix.lower() not in suffixes:
            raise ArgumentTypeError(f"{text!r} does not end in {listed}")
        return name

    parser.add_argument("--out", type=parse, metavar="FILE", help=f"{what} a {listed} file")


def add_device(parser: _ActionsContainer) -> None:
    parser.add_argument("--device", default="auto", help="auto (default: a GPU if any), cpu, cuda or cuda:N")


def add_computing(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("computing")
    add_device(group)
    group.add_argument("--batch-size", type=at_least(1), metavar="N", help="photos computed at once")
    group.add_argument("--workers", type=at_least(1), metavar="N", help="photos decoded at once")


def computing(args: Namespace) -> dict[str, Any]:
    """The keyword arguments that every library call that reads photos takes."""
    return {"batch_size": args.batch_size, "workers": args.workers, "progress": not args.quiet}


def check_device(name: str) -> None:
    """A device that was named is checked now; ``auto`` waits until it is needed, as it must load torch."""
    if name != "auto":
        resolve_device(name)


def check_out(out: str | None, inputs: Iterable[str | None]) -> None:
    """Refuses an output that cannot be written, or that would replace one of the command's inputs."""
    if out is None:
        return
    check_writable(out)
    if is_url(out) and out in inputs:
        raise UsageError(f"--out {out} would overwrite an input. Give another name")
    if not os.path.exists(out):
        return
    if not os.path.isfile(out):
        raise UsageError(f"--out {out} is not a regular file. Give another name")
    for name in filter(None, inputs):
        files = {name, os.path.expanduser(name.removeprefix("@"))}
        if any(os.path.exists(file) and os.path.samefile(file, out) for file in files):
            raise UsageError(f"--out {out} would overwrite the input {name}. Give another name")
