"""Detects label files in a format that no reader knows, so that folder names are not read in their place."""

import re
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.photo_files import is_takeout
from gpu_hcp.labels.splits import role
from gpu_hcp.labels.text import read_start

_STRUCTURED = (".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml")
_LISTS = (".txt", ".csv", ".tsv", ".lst", ".dat")
_BINARY = (".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".xlsx", ".xls", ".ods", ".arrow", ".tfrecord", ".db")
_WORDS = r"label|annot|class|categor|ground.?truth|(?<![a-z])(?:tags?|gt|ann|targets?|objects?|regions?)(?![a-z])"
_IN_NAME = re.compile(_WORDS, re.IGNORECASE)
_IN_KEY = re.compile(rf'(?:{_WORDS}|"text"|caption)[\w-]{{0,30}}(?:"?\s*[:=]|>)', re.IGNORECASE)
_TOKEN = re.compile(r"""[^\s"'<>,;:|/\\\[\]{}]+""")


def check_none(folder: Path, photos: list[Path], files: list[Path]) -> None:
    """Raise InputError if some of ``files``, which no reader recognised, seem to label ``photos``."""
    homes = {name: photo.parent for photo in photos for name in (photo.name, photo.stem)}
    photo_folders = set(homes.values())
    whole, per_photo = [], []
    for file in files:
        if (suffix := file.suffix.lower()) not in (*_STRUCTURED, *_LISTS, *_BINARY):
            continue
        if file.stem in homes:
            if (file.parent not in photo_folders and _IN_NAME.search(file.parent.name)) or _has_label_keys(file):
                per_photo.append(file)
        elif _IN_NAME.search(file.stem) if suffix in _BINARY else _labels_many(file, homes):
            whole.append(file)
    if found := whole + (per_photo if 2 * len(per_photo) >= len(photos) else []):
        more = f" and {len(found) - 3} more" if len(found) > 3 else ""
        raise InputError(
            f"{folder} seems to hold labels in a format that is not read: {', '.join(map(str, found[:3]))}{more}. "
            'Convert them to COCO JSON or to a CSV file headed "image,tags", '
            "or move them away to read the folders as the concepts"
        )


def _has_label_keys(file: Path) -> bool:
    text = _text(file) if file.suffix.lower() in _STRUCTURED else ""
    return bool(_IN_KEY.search(text)) and not is_takeout(text.encode())


def _labels_many(file: Path, homes: dict[str, Path]) -> bool:
    """Tell whether a file names several photos, and says more about them than the folders that they lie in."""
    text = _text(file)
    # A bare number in a file is more often a class or a size than a photo.
    named = {token for token in _TOKEN.findall(text) if token in homes and not token.isdecimal()}
    if len(named) < 2:
        return False
    if file.suffix.lower() in _STRUCTURED:
        return bool(_IN_NAME.search(file.stem)) or _has_label_keys(file)
    if not (_IN_NAME.search(file.stem) or role(file.stem) or _IN_NAME.search(text.partition("\n")[0].split(".")[0])):
        return False
    said: dict[Path, set[str]] = {}
    for line in text.splitlines()[:-1] if len(text) > 10_000 else text.splitlines():
        tokens = _TOKEN.findall(line)
        if (place := next((n for n, token in enumerate(tokens) if token in named), None)) is not None:
            said.setdefault(homes[tokens[place]], set()).add(" ".join(tokens[place + 1 : place + 2]))
    # Tiny ImageNet lists boxes in each class's folder.
    return any(len(values) > 1 for values in said.values()) and not file.stem.endswith("_boxes")


def _text(file: Path) -> str:
    try:
        return read_start(file).decode("utf-8-sig", "replace")
    except InputError:
        return ""
