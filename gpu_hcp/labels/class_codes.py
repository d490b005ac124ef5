"""Replaces the codes of classes with their names: Open Images' /m/01g317, ImageNet's n01440764, or plain numbers."""

import csv
import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.documents import load_json
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.text import read_lines, read_start
from gpu_hcp.labels.yolo_names import listed_names

MID = re.compile(r"/[mg]/[0-9a-z_]+")
"""The code of a class in Open Images."""
USUAL_FILES = (
    *("class-descriptions.csv", "class-descriptions-boxable.csv", "oidv6-class-descriptions.csv"),
    *("oidv7-class-descriptions.csv", "oidv7-class-descriptions-boxable.csv", "metadata/classes.csv"),
    *("LOC_synset_mapping.txt", "synset_words.txt", "imagenet_class_index.json", "words.txt"),
    *("classes.txt", "classnames.txt"),
)
_SYNSET = re.compile(r"n\d{8}")
_NUMBER = re.compile(r"\d{1,9}")
_SYNSET_NAME = re.compile(r"""\b(n\d{8})["']?(?:\s*[,:;]\s*|[^\S\n]+)(?:\d+[ \t]+)?["']?(?!n\d{8})([^\W\d][^,"\n]*)""")
_MAPPING = re.compile(r".*(class|label|synset|word|map|name|categor).*\.(txt|csv|tsv|json|py)", re.IGNORECASE)
_FOLDERS = ("", "metadata", "meta", "annotations", "*/metadata", "*/annotations")
_LEVELS_UP = 4


def kind_of(concepts: Collection[str]) -> re.Pattern[str] | None:
    """Return the pattern of the concepts if they are codes, and otherwise None."""
    if any(map(MID.fullmatch, concepts)):
        return MID
    return next((kind for kind in (_SYNSET, _NUMBER) if concepts and all(map(kind.fullmatch, concepts))), None)


def named(path: Path, records: list[Entry | Skipped]) -> list[Entry | Skipped]:
    """Rename the codes in the labels ``path``, if a file nearby names them. A code that it lacks is reported once."""
    entries = [record for record in records if isinstance(record, Entry)]
    codes = {concept for entry in entries for concept in (*entry.concepts, *entry.unsure)}
    if (kind := kind_of(codes)) is None or not (names := _names(path, kind, codes)):
        return records
    # Two classes may have one name, such as the bird and the machine "crane".
    uses = Counter(names[code] for code in codes if code in names and kind is _SYNSET)
    names = {code: f"{name} ({code})" if uses[name] > 1 else name for code, name in names.items() if code in codes}
    names |= {code: code for code in codes if not kind.fullmatch(code)}
    for entry in entries:
        entry.concepts = [names[code] for code in entry.concepts if code in names]
        entry.unsure = tuple(names[code] for code in entry.unsure if code in names)
        entry.boxes = [box._replace(concept=names[box.concept]) for box in entry.boxes if box.concept in names]
    lacking = sorted(codes - names.keys())
    return records + [Skipped(str(path), f"no file of class names has {code}, so it is left out") for code in lacking]


def check_named(labels: str, concepts: Collection[str]) -> None:
    """Raise InputError if the concepts are still Open Images' codes, and warn if they are ImageNet's or numbers."""
    if (kind := kind_of(concepts)) is MID:
        raise InputError(
            f"{labels} has Open Images' codes, such as {next(filter(MID.fullmatch, concepts))}, but their class "
            "descriptions are missing. Put oidv7-class-descriptions.csv, or that of your version, beside the labels"
        )
    if kind:
        logging.getLogger("gpu_hcp").warning(
            "gpu-hcp: the concepts in %s are codes, such as %s. To name them, put %s beside the labels",
            *(labels, min(concepts), "LOC_synset_mapping.txt" if kind is _SYNSET else "a classes.txt"),
        )


def _names(path: Path, kind: re.Pattern[str], codes: set[str]) -> dict[str, str]:
    """Return the codes' names from the nearest files that have them. Numbers must all be named by one file."""
    names: dict[str, str] = {}
    for file in _files_near(path, 1 if kind is _NUMBER else _LEVELS_UP):
        if kind is _NUMBER:
            with suppress(InputError):
                if found := _numbered(file, codes):
                    return found
        elif kind is _SYNSET and _SYNSET_NAME.search(_start(file)):
            pairs = _SYNSET_NAME.findall("".join(read_lines(file)))
            names = {code: name_at(name.replace("_", " ").strip("' "), file) for code, name in pairs} | names
        elif kind is MID and re.search(rf'^"?{MID.pattern}"? *[,;\t]', _start(file), re.MULTILINE):
            names = _descriptions(file) | names
        if codes <= names.keys():
            break
    return names if codes & names.keys() else {}


def _files_near(path: Path, levels: int) -> Iterator[Path]:
    home = Path(os.path.abspath(path if path.is_dir() else path.parent))
    for top in [home, *home.parents[:levels]]:
        for folder in _FOLDERS if top == home else _FOLDERS[:4]:
            files = top.glob(os.path.join(folder, "[!.]*"))
            yield from sorted(file for file in files if _MAPPING.fullmatch(file.name) and os.path.isfile(file))


def _start(file: Path) -> str:
    with suppress(InputError):
        return read_start(file).replace(b"\0", b"").decode("utf-8-sig", "ignore").replace("\r", "\n")
    return ""


def _descriptions(file: Path) -> dict[str, str]:
    """Read Open Images' class descriptions: a code and a name on each line, with or without a header."""
    names = {}
    for number, line in enumerate(read_lines(file), 1):
        if match := re.match(rf'\s*"?({MID.pattern})"? *([,;\t])(.+)', line):
            with suppress(csv.Error):
                cell = next(csv.reader([match[3]], delimiter=match[2], skipinitialspace=True))[0]
                names[match[1]] = name_at(cell, f"{file}, line {number}")
    return {code: name for code, name in names.items() if name}


def _numbered(file: Path, codes: set[str]) -> dict[str, str]:
    """Return the names of the numbers ``codes``, or nothing unless the file has them all."""
    names: dict[int, str] = {}
    if file.suffix.lower() == ".json" and re.match(r'\s*\{\s*"\d+"\s*:\s*"', _start(file)):
        names = {int(key): name_at(name, file) for key, name in load_json(file).items() if _NUMBER.fullmatch(key)}
    elif file.name.lower() in ("classes.txt", "classnames.txt"):
        names = listed_names(file)
        numbers = set(map(int, codes))
        if all(stated := [re.fullmatch(r"(\d{1,9})[:, ] *(.+)", name) for name in names.values()]):
            names = {int(match[1]): match[2] for match in stated if match}
        elif 0 not in numbers and max(numbers) == len(names):
            names = {number + 1: name for number, name in names.items()}
    found = {code: names.get(int(code), "") for code in codes}
    return found if all(found.values()) and not all(map(str.isdecimal, found.values())) else {}
