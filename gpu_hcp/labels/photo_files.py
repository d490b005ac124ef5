"""Reads tags from a file beside each photo: text as kohya's scripts and the WD14 tagger use it, or JSON."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.documents import load_json
from gpu_hcp.labels.folders import each_file
from gpu_hcp.labels.jsonl import tags_of
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.splits import split_in
from gpu_hcp.labels.text import read_lines, read_start

SUFFIXES = (".tags", ".txt", ".caption", ".cls", ".json")
"""In order of preference. A set with both tags and captions usually keeps the captions in ``.caption``."""
_FOLDERS = ("labels", "tags", "captions", "annotations")
_SAMPLE = 50
_SEPARATOR = re.compile(r"[,，、\n]|\|\|\|")  # noqa: RUF001
_WEIGHTED = re.compile(r"\(+(.+):[\d.]+\)+")
_UNDERSCORE = re.compile(r"(?<=\S\S)_|_(?=\S\S)")  # Not the one in an emoticon such as ^_^.
_SENTENCE = re.compile(r"^(an?|this|there) \S+ \S|^(photo|picture|image) of |^(\S+ ){2,}\S+\.$|。", re.IGNORECASE)
_LONGEST_TAG = 6  # words
_REPEATS = re.compile(r"\d+_")


def companions(photos: list[Path], files: list[Path], suffix: str) -> dict[Path, Path]:
    """Map photos to their files ``a.txt`` or ``a.jpg.txt``, which lie beside them or in a folder like ``labels/``."""
    named = {(file.parent, file.stem): file for file in files if file.suffix.lower() == suffix}
    homes = {
        home: [
            home,
            *(home.parent / name for name in _FOLDERS),
            *(home.parent.parent / n / home.name for n in _FOLDERS),
        ]
        for home in {photo.parent for photo in photos if named}
    }
    found = {}
    for photo in photos if named else ():
        keys = ((home, stem) for home in homes[photo.parent] for stem in (photo.name, photo.stem))
        if file := next(filter(None, map(named.get, keys)), None):
            found[photo] = file
    return found


def is_takeout(start: bytes) -> bool:
    """Tell whether a JSON file is what Google Takeout says about a photo."""
    return b'"photoTakenTime"' in start or b'"googlePhotosOrigin"' in start


def read(folder: Path, photos: list[Path], files: list[Path], request: Request) -> list[Entry | Skipped]:
    """Return the entries of the chosen splits, or nothing unless most photos of some folders have a file of tags.

    Raises InputError if those files hold sentences instead.
    """
    captions = None
    for suffix in SUFFIXES:
        found = companions(photos, files, suffix)
        homes = {photo.parent for photo in found}
        if len(found) < min(2, len(photos)) or 2 * len(found) < sum(photo.parent in homes for photo in photos):
            continue
        sample = list(found.values())[:: max(1, len(found) // _SAMPLE)]
        if suffix == ".json":
            if any(_has_tag_field(file) for file in sample):
                return list(_entries(folder, photos, found, request, separated=True))
        elif texts := {file: text for file in sample if (text := _start_of(file))}:
            sentences = [file for file, text in texts.items() if _is_caption(text, request.tags.separator)]
            if 2 * len(sentences) < len(texts):
                separated = any(map(_SEPARATOR.search, texts.values()))
                return list(_entries(folder, photos, found, request, separated))
            captions = captions or sentences[0]
    if captions:
        raise InputError(
            f"{captions} and the files like it hold captions or other text, not tags. Write each photo's tags there, "
            "separated by commas, or move these files away to read the folders as the concepts"
        )
    return []


def _entries(
    folder: Path, photos: list[Path], found: dict[Path, Path], request: Request, separated: bool
) -> Iterator[Entry | Skipped]:
    """Yield the entries of the chosen splits. ``separated`` says that commas or line breaks part the tags."""
    # kohya's folder 10_train is ten repeats of the vehicle.
    splits = {
        home: split_in(part for part in home.relative_to(folder).parts if not _REPEATS.match(part))
        for home in dict.fromkeys(photo.parent for photo in photos)
    }
    chosen = request.splits.choose(folder, (splits[photo.parent] for photo in found))
    for photo in (photo for photo in photos if splits[photo.parent] in chosen):
        if photo in found:
            yield from each_file([found[photo]], partial(_read_file, photo, request, separated))
        else:
            yield Skipped(str(photo), "it has no file of tags, as the other photos have")


def _read_file(photo: Path, request: Request, separated: bool, file: Path) -> Iterator[Entry | Skipped]:
    read_start(file)  # Refuses a pipe, which would block.
    text = "" if file.suffix.lower() == ".json" else "".join(read_lines(file)).strip()
    document = load_json(file) if file.suffix.lower() == ".json" else None
    try:
        if document is None:
            tags: list[str] | None = _tags(text, request, separated)
        else:
            tags = tags_of(document if isinstance(document, dict) else {"tags": document}, request.tags)
        if tags is None:
            raise InputError('it has no field of tags, such as "tags" or "label"')
    except InputError as error:
        yield Skipped(str(file), str(error))
    else:
        yield Entry(str(file), photo.name, tags, file=photo)


def _tags(text: str, request: Request, separated: bool) -> list[str]:
    """Return the concepts in a text. A sentence among the tags is left out."""
    if _is_caption(text, request.tags.separator):
        raise InputError("it holds a caption, and no list of tags")
    if request.tags.separator is not None or text.startswith("[") or not (separated or _is_spaced(text)):
        parts = [getattr(tag, "spelling", tag) for tag in request.tags.split(text, plural=True)]
    else:
        parts = _parts(text, None)
    return [name for part in parts if not _is_sentence(part) and (name := name_at(_plain(part), "a tag"))]


def _is_spaced(text: str) -> bool:
    """Tell whether a text lists tags as Danbooru does, with spaces between them and underscores within them."""
    return "_" in text and " " in text and not _SEPARATOR.search(text) and ";" not in text


def _parts(text: str, separator: str | None) -> list[str]:
    if separator == " " or (separator is None and _is_spaced(text)):
        return text.split()
    parts = text.split(separator) if separator else _SEPARATOR.split(text)
    if len(parts) == 1 and separator is None:
        parts = re.split(r"(?<=\w) *[;|\t]", text)
    return [part for part in map(str.strip, parts) if part]


def _plain(tag: str) -> str:
    """Undo the spelling of prompts: underscores for spaces, escaped brackets, and weights such as ``(sky:1.2)``."""
    tag = tag.strip('"')
    if weighted := _WEIGHTED.fullmatch(tag):
        tag = weighted[1]
    return _UNDERSCORE.sub(" ", re.sub(r"\\+([()\[\]])", r"\1", tag))


def _is_sentence(part: str) -> bool:
    return len(part.split()) > _LONGEST_TAG or bool(_SENTENCE.search(part))


def _is_caption(text: str, separator: str | None) -> bool:
    """Tell whether a text is prose: its parts are long, or most of its words are in sentences."""
    parts = _parts(text, separator)
    words = sum(len(part.split()) for part in parts)
    if separator is None and words > (2 if text.endswith(".") else 3.5) * len(parts):
        return True
    return 2 * sum(len(part.split()) for part in parts if _is_sentence(part)) > words


def _start_of(file: Path) -> str:
    try:
        return read_start(file).decode("utf-8-sig", "replace").strip()
    except InputError:
        return ""


def _has_tag_field(file: Path) -> bool:
    try:
        document = None if is_takeout(read_start(file)) else load_json(file)
        return bool(tags_of(document if isinstance(document, dict) else {"tags": document}, Request().tags))
    except InputError:
        return False
