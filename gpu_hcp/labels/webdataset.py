"""Reads the labels that WebDataset shards keep beside their photos: ``.cls``, ``.json`` and ``.txt`` members."""

import json
from collections.abc import Iterator
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.urls import without_query
from gpu_hcp.labels.jsonl import tags_of
from gpu_hcp.labels.members import is_photo
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.splits import split_of
from gpu_hcp.labels.tag_cells import TagCells
from gpu_hcp.labels.text import reading
from gpu_hcp.labels.words import split_tags
from gpu_hcp.labels.yolo_names import listed_names
from gpu_hcp.readers.containers import SEPARATOR, Member, members

_NAME_LISTS = ("classes.txt", "classnames.txt")
_LARGEST_MEMBER = 1 << 24
_LONGEST_TAG = 6  # words


def is_tar(name: str) -> bool:
    """Tell whether a path or URL names a tar shard, which is the one kind of container that has labels as members."""
    return without_query(name).lower().endswith(".tar")


def read(path: Path, shards: list[Path], request: Request) -> Iterator[Entry | Skipped]:
    """Yield the entries of the shards in the chosen splits. ``path`` is the only shard, or a folder above them all."""
    if path.is_dir():
        split_by_shard = {shard: split_of(shard, path) for shard in shards}
        chosen = request.splits.choose(path, split_by_shard.values())
        shards = [shard for shard in shards if split_by_shard[shard] in chosen]
    for shard in shards:
        lists = (folder / name for folder in (shard.parent, shard.parent.parent) for name in _NAME_LISTS)
        classes = next((listed_names(file) for file in lists if file.is_file()), {})
        yield from _read_shard(shard, classes, request.tags)


def _read_shard(shard: Path, classes: dict[int, str], cells: TagCells) -> Iterator[Entry | Skipped]:
    """Group a shard's members into samples by their keys, and yield an entry for each sample that has a photo."""
    samples: dict[tuple[str, str], dict[str, Member]] = {}
    try:
        for stored, member in members(str(shard)):
            folder, slash, name = stored.rpartition("/")
            key, _, kind = name.partition(".")
            kind = "photo" if is_photo(stored) else kind.lower()
            # A key may repeat for another sample, whose members' names then have a suffix such as #2.
            samples.setdefault((folder + slash + key, member.name[len(stored) :]), {}).setdefault(kind, member)
    except InputError as error:
        yield Skipped(str(shard), str(error))
    for sample in (sample for sample in samples.values() if "photo" in sample):
        photo = f"{shard}{SEPARATOR}{sample['photo'].name}"
        try:
            yield Entry(photo, sample["photo"].name, _concepts(sample, classes, cells), file=Path(photo))
        except InputError as error:
            yield Skipped(photo, str(error))


def _concepts(sample: dict[str, Member], classes: dict[int, str], cells: TagCells) -> list[str]:
    """Return a sample's concepts. Its ``.txt`` member is ignored as a caption if another member gives labels."""
    tags = _json_tags(sample["json"], cells) if "json" in sample else None
    if "cls" in sample:
        tags = (tags or []) + _classes(_text(sample["cls"]))
    if tags is None and "txt" in sample:
        tags = cells.split(_text(sample["txt"]), plural=True)
        if any(len(tag.split()) > _LONGEST_TAG for tag in tags):
            raise InputError("its .txt member is a caption, and no list of tags")
    if tags is None:
        raise InputError("no .cls, .txt or .json member gives its labels")
    numbers = [tag for tag in tags if tag.isdecimal() and len(tag) < 10]
    if classes and (unnamed := [tag for tag in numbers if int(tag) not in classes]):
        raise InputError(f"the list of classes names no class {unnamed[0]}")
    if classes:
        return [classes[int(tag)] if tag in numbers else tag for tag in tags]
    # With no list of classes, a class number adds nothing to the names beside it.
    return ([tag for tag in tags if tag not in numbers] or tags) if "cls" in sample else tags


def _classes(text: str) -> list[str]:
    """Parse a ``.cls`` member, which holds class numbers or names."""
    words = text.split()
    return split_tags(",".join(words) if all(map(str.isdecimal, words)) else text)


def _json_tags(member: Member, cells: TagCells) -> list[str] | None:
    try:
        document = json.loads(_text(member))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{member.name} is not valid JSON") from error
    return tags_of(document if isinstance(document, dict) else {"tags": document}, cells)


def _text(member: Member) -> str:
    if member.size > _LARGEST_MEMBER:
        raise InputError(f"{member.name} is too large to be labels")
    try:
        with reading(member.shard):
            return member.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{member.name} is not UTF-8 text") from error
