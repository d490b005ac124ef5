"""Arguments that several commands share, and the checks on them that come before any work."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpu_hcp
from gpu_hcp.backbones.registry import PRESETS
from gpu_hcp.core.devices import resolve_device
from gpu_hcp.core.errors import InputError, UsageError
from gpu_hcp.core.files import check_writable
from gpu_hcp.core.urls import checked_url, is_url
from gpu_hcp.features.names import MAX_REGIONS

if TYPE_CHECKING:
    from gpu_hcp.model.model import Model

RECORD_SUFFIXES = (".jsonl", ".csv", ".parquet", ".html")
DEFAULT_TAGS = 5
REFINEMENTS = ("none", "walk", "learned")
METRICS = ("emd", "sinkhorn", "l1", "cosine", "fused")


def at_least(minimum: int) -> Callable[[str], int]:
    """Return an argument type for whole numbers of ``minimum`` or more."""

    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise ArgumentTypeError(f"{text!r} is not a whole number of {minimum} or more")
        return int(text)

    return parse


def fraction(text: str) -> float:
    """Parse a number from 0 to 1."""
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number from 0 to 1, such as 0.5")


def path(text: str) -> str:
    """Parse a path or URL. An empty one, as from an unset shell variable, is refused, as it would mean this folder."""
    if not text:
        raise ArgumentTypeError("the name is empty")
    if is_url(text.removeprefix("@")):
        try:
            checked_url(text.removeprefix("@"))
        except UsageError as error:
            raise ArgumentTypeError(str(error)) from None
    # A shell does not expand the ~ in --out=~/tags.csv, or inside quotes.
    return os.path.expanduser(text) if text.startswith("~/") else text


def add_images(parser: ArgumentParser) -> None:
    parser.add_argument(
        "images",
        nargs="+",
        type=path,
        metavar="IMAGES",
        help="photos, folders, .tar shards, .parquet tables, their URLs, patterns, @LIST of paths, or @- for stdin",
    )
    add = parser.add_argument_group("videos and tables").add_argument
    add("--videos", action="store_true", help="read videos too, and treat each shot as a photo")
    add("--image-column", metavar="NAME", help="a table's column of bytes, paths or URLs (default: by its schema)")
    add("--key-column", metavar="NAME", help="the column that names a row (default: key, __key__ or id, or its number)")


def containers(args: Namespace) -> dict[str, Any]:
    """Return the options for videos and tables as keyword arguments."""
    return {"videos": args.videos, "image_column": args.image_column, "key_column": args.key_column}


def check_images(args: Namespace) -> None:
    """Raise InputError for a mistyped or empty folder. Call it before loading a model, which can mean a download."""
    from gpu_hcp.workers.pool import start_one

    start_one()  # A worker process starts up while the model loads.
    from gpu_hcp.readers import Finder
    from gpu_hcp.readers.container_listings import Listings
    from gpu_hcp.readers.containers import is_shard
    from gpu_hcp.readers.patterns import Patterns

    images: list[str] = args.images
    # These are not opened: a list may be a pipe, which can be read only once, and listing a remote shard may download
    # it.
    if any(name.startswith("@") or (is_url(name) and is_shard(name)) for name in images):
        for name in images:
            Patterns().expand(name)  # This refuses a range that is too large.
        return
    # Videos are only counted, as finding their shots takes long.
    finder = Finder(images, listings=Listings.given(False, args.image_column, args.key_column))
    if (first := next(iter(finder), None)) is None:
        if finder.videos_ignored and args.videos:
            return
        raise no_photos(images, finder.videos_ignored)
    if first.error and is_url(first.name) and len(images) == 1 and not first.path:
        raise InputError(f"{first.name}: {first.error}")


def no_photos(images: Sequence[str], videos: int = 0) -> InputError:
    advice = (
        f"Videos passed over: {videos}. --videos reads them" if videos else "Give photos, or folders that hold some"
    )
    return InputError(f"there are no photos in {', '.join(images)}. {advice}")


def add_index(parser: ArgumentParser) -> None:
    parser.add_argument("index", type=path, metavar="INDEX", help="an index's folder")


def add_model(parser: ArgumentParser, default: str = "zero-shot, with everyday words") -> None:
    """Add the options that choose a model. ``default`` says in the help what is used without them."""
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
    parser.add_argument("--drop", type=path, metavar="FILE", help="concepts to leave out, with their narrower ones")
    parser.add_argument("--language", metavar="CODE", help="the language of your words, such as de, where it matters")
    parser.add_argument("--preset", choices=PRESETS, help="balanced (default); fast misses more, and accurate less")


def word_files(args: Namespace) -> list[str | None]:
    """Return the files that the options about words name."""
    return [args.vocabulary, args.add, args.drop]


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
    if args.language is not None and not any(word_files(args)):
        raise UsageError("--language is that of your own words. Give them with --vocabulary, --add or --drop")


def load_model(args: Namespace, device: str) -> "Model":
    """Load or build the model that the options of ``add_model`` name."""
    check_model(args)
    if not args.model:
        return gpu_hcp.train(
            method="zero-shot",
            preset=args.preset,
            vocabulary=args.vocabulary,
            add=args.add,
            drop=args.drop,
            language=args.language,
            device=device,
            progress=not args.quiet,
        )
    from gpu_hcp.training.from_words import WordChanges, with_words

    model, changes = gpu_hcp.Model.load(args.model, device=device), WordChanges.read(args.add, args.drop, args.language)
    return with_words(model, changes, not args.quiet) if changes else model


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
    """Add ``--top``. It has no default, or argparse would not notice that ``--top 5`` conflicts with another option."""
    parser.add_argument("--top", type=at_least(1), metavar="N", help=what)


def add_tag_choice(parser: ArgumentParser) -> None:
    """Add the options that choose which tags are output: ``--top`` or ``--confident``, and ``--boxes``."""
    group = parser.add_mutually_exclusive_group()
    add_top(group, f"tags for each photo (default {DEFAULT_TAGS})")
    group.add_argument("--confident", action="store_true", help="every tag that reaches its own threshold")
    parser.add_argument("--boxes", action="store_true", help="give each tag the box where its concept shows most")


def add_out(parser: _ActionsContainer, suffixes: Sequence[str] = RECORD_SUFFIXES, what: str = "write") -> None:
    """Add ``--out``, for a file with one of ``suffixes``. ``what`` begins its help."""

    def parse(text: str) -> str:
        name = path(text)  # This comes first, since the message below would reveal a secret in a URL.
        if Path(name).suffix.lower() not in suffixes:
            raise ArgumentTypeError(f"{text!r} does not end in {one_of(suffixes)}")
        return name

    parser.add_argument("--out", type=parse, metavar="FILE", help=f"{what} a {one_of(suffixes)} file")


def one_of(words: Sequence[str]) -> str:
    """Return the words as a list of alternatives, such as ``a, b or c``."""
    return f"{', '.join(words[:-1])} or {words[-1]}"


def add_device(parser: _ActionsContainer) -> None:
    parser.add_argument("--device", default="auto", help="auto (default: a GPU if any), cpu, cuda or cuda:N")


def add_computing(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("computing")
    add_device(group)
    group.add_argument("--batch-size", type=at_least(1), metavar="N", help="photos computed at once")
    group.add_argument("--workers", type=at_least(1), metavar="N", help="photos decoded at once")


def computing(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that every library call that reads photos takes."""
    return {"batch_size": args.batch_size, "workers": args.workers, "progress": not args.quiet}


def check_device(name: str) -> None:
    """Check a named device now. ``auto`` is resolved only when it is needed, since that has to import torch."""
    if name != "auto":
        resolve_device(name)


def check_out(out: str | None, inputs: Iterable[str | None]) -> None:
    """Refuse an output that cannot be written, or that would replace one of the command's inputs."""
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
