"""Mulan's ARFF: a row for each photo, and a 0/1 attribute for each blob and each word."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Skipped
from gpu_hcp.labels.splits import Splits
from gpu_hcp.labels.text import read_lines, reading
from gpu_hcp.labels.vocabulary import Words, as_vocabulary
from gpu_hcp.labels.words import concept_name

MAX_CELLS = 1 << 29
"""Rows times attributes."""

_START_BYTES = 1 << 16
_DECLARATION = re.compile(r"^\s{0,80}@(relation|attribute)\s", re.IGNORECASE | re.MULTILINE)
_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:\\.|[^\\'])*)'|"((?:\\.|[^\\"])*)"|([^\s{]+))([^%]*)""", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*\D|)([0-9]{1,9})")
_FLAGS = {
    "false": False,
    "f": False,
    "no": False,
    "n": False,
    "true": True,
    "t": True,
    "yes": True,
    "y": True,
}

_Lines = Iterator[tuple[int, str]]


class BlobTable(NamedTuple):
    concepts: list[str]
    truth: np.ndarray
    """bool [n, V]."""
    blob_names: list[str]
    blobs: np.ndarray
    """bool [n, B]."""
    skipped: list[Skipped]


def is_arff(path: StrPath) -> bool:
    """By content. False for anything that is not a readable file."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    return bool(_DECLARATION.search(_start(path)))


def check_whole(path: StrPath, split: str | None) -> None:
    Splits(split).check_used(Path(path))


def read_arff(
    path: StrPath, words: Words | None = None, blobs: Sequence[str] | None = None, strict: bool = False
) -> BlobTable:
    """``words`` is a word list or Mulan's label XML; ``blobs`` are a trained model's. Either tells the other.

    Malformed rows are left out and listed in ``skipped``; with ``strict`` they are errors.
    """
    if words is None and blobs is None:
        raise InputError(
            f"{path} does not say which attributes are words. "
            "Name them with --vocabulary: Mulan's label XML, or a list with one word on each line"
        )
    lines = ((number, line.strip()) for number, line in enumerate(read_lines(path), 1))
    lines = ((number, line) for number, line in lines if line and not line.startswith("%"))
    attributes = _read_header(path, lines)
    concepts, blob_names = _roles(path, list(attributes), words, blobs)
    table, skipped = _read_rows(path, lines, attributes)
    if strict and skipped:
        raise InputError(f"{skipped[0].item}: {skipped[0].reason}. Without --strict it is skipped")

    columns = {name: column for column, name in enumerate(attributes)}
    blob_columns = [columns.pop(name) for name in blob_names]
    truth = np.zeros((len(table), len(concepts)), bool)
    places = {concept: place for place, concept in enumerate(concepts)}
    for name, column in columns.items():
        if concept_name(name) in places:
            truth[:, places[concept_name(name)]] |= table[:, column]
    if not truth.any():
        raise InputError(f"{path} gives no photo a word. Give a file with labelled rows")
    return BlobTable(concepts, truth, blob_names, table.take(blob_columns, 1), skipped)


def _start(path: StrPath) -> str:
    """Only to tell formats apart. Without its zero bytes UTF-16 is recognised, and then refused by name."""
    with reading(path), open(path, "rb") as stream:
        return stream.read(_START_BYTES).decode("ascii", "ignore").replace("\0", "").replace("\r", "\n")


def _read_header(path: StrPath, lines: _Lines) -> dict[str, bool]:
    """Each attribute, with its value in a sparse row that omits it: the first one declared, or 0."""
    attributes: dict[str, bool] = {}
    for number, line in lines:
        if line.lower().startswith("@data"):
            return attributes
        if line.lower().startswith("@relation"):
            continue
        if not (match := _ATTRIBUTE.match(line)):
            raise InputError(f"{path}, line {number}: {line[:60]!r} is neither @attribute nor @data. Correct it")
        name, kind = re.sub(r"\\(.)", r"\1", match[1] or match[2] or match[3] or ""), match[4].strip()
        numeric = kind.lower() in ("numeric", "integer", "real")
        values = [False] if numeric else [_flag(value) for value in kind.strip("{}").split(",")]
        if None in values:
            raise InputError(
                f"{path}, line {number}: attribute {name!r} is {kind[:60]!r}, but blobs and words are "
                "{0,1} or numeric. Remove the attribute"
            )
        if name in attributes or not name_at(name, f"{path}, line {number}"):
            raise InputError(f"{path}, line {number}: the name {name!r} is repeated or empty. Rename it")
        attributes[name] = bool(values[0])
    raise InputError(f"{path} has no @data line. Give the whole ARFF file")


def _roles(
    path: StrPath, names: list[str], words: Words | None, blobs: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """The concepts, and the names of the blobs."""
    declared = set(names)
    if missing := [name for name in blobs or () if name not in declared]:
        raise InputError(
            f"{path} lacks {len(missing)} of the model's blobs, such as {missing[0]!r}. "
            "Give a file with the attributes that the model was trained on"
        )
    taken = set(blobs or ())
    offered = dict.fromkeys(concept_name(name) for name in names if name not in taken)
    if words is None:
        return list(offered), list(blobs or ())
    file = words if isinstance(words, str | os.PathLike) else None
    complete = file is not None and _start(file).lstrip().startswith("<")
    concepts = _read_label_xml(file) if file and complete else as_vocabulary(words).concepts
    if missing := [concept for concept in concepts if concept not in offered]:
        raise InputError(
            f"{path} has no attribute for {len(missing)} of the words in {file or 'the vocabulary'}, "
            f"such as {missing[0]!r}. Correct or remove them"
        )
    if blobs is None:
        chosen = set(concepts)
        is_word = [concept_name(name) in chosen for name in names]
        span = range(len(names)) if complete else _blob_span(names, is_word)
        blobs = [names[column] for column in span if not is_word[column]]
    if not blobs:
        raise InputError(f"{words} names every attribute of {path}, so no blob is left. Name only the words")
    return concepts, list(blobs)


def _blob_span(names: list[str], is_word: list[bool]) -> range:
    """A list may choose only some words, and the others must not become blobs that give the answers away.

    So where numbered attributes (Cluster1, Cluster2, ...) lie all on one side of the chosen words, the blobs
    end with them.
    """
    matches = {column: _NUMBERED.fullmatch(name) for column, name in enumerate(names) if not is_word[column]}
    numbered = {column: (match[1], int(match[2])) for column, match in matches.items() if match}
    known = set(numbered.values())
    series = {stem for stem, number in known if (stem, number + 1) in known}
    columns = [column for column, (stem, _) in numbered.items() if stem in series]
    if columns and not any(is_word[: columns[-1]]):
        return range(columns[-1] + 1)
    if columns and not any(is_word[columns[0] :]):
        return range(columns[0], len(names))
    return range(len(names))


def _read_label_xml(path: StrPath) -> list[str]:
    from defusedxml.ElementTree import ParseError, parse

    try:
        with reading(path):
            labels = parse(path).findall(".//{*}label")
    except (ParseError, ValueError, LookupError) as error:  # Also entities, and unknown encodings.
        raise InputError(f"{path} cannot be read as XML: {error}. Correct it") from error
    concepts = dict.fromkeys(name_at(label.get("name", ""), path) for label in labels)
    if not concepts or "" in concepts:
        raise InputError(f'{path} is not a Mulan label file. Give each word as <label name="sky"/>')
    return list(concepts)


def _read_rows(path: StrPath, lines: _Lines, attributes: dict[str, bool]) -> tuple[np.ndarray, list[Skipped]]:
    names, defaults = list(attributes), bytes(attributes.values())
    cells, skipped = bytearray(), []
    for number, line in lines:
        try:
            cells += _row(line.partition("%")[0].rstrip(), names, defaults)
        except ValueError as error:
            skipped.append(Skipped(f"{path}, line {number}", str(error)))
        if len(cells) > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} values (rows times attributes). Use fewer rows")
    if not cells:
        cause = f"{skipped[0].item}: {skipped[0].reason}" if skipped else f"{path}: nothing follows @data"
        raise InputError(f"{cause}. No usable row is left; correct the file")
    return np.frombuffer(cells, bool).reshape(-1, len(names)), skipped


def _row(line: str, names: list[str], defaults: bytes) -> bytearray:
    """One byte for each attribute, or a ValueError that says why not."""
    row = bytearray(defaults)
    for column, value in _sparse(line, len(names)) if line.startswith("{") else _dense(line, len(names)):
        if (flag := _flag(value)) is None:
            raise ValueError(f"{names[column]!r} is {value.strip()[:60]!r}, not 0, 1 or a count")
        row[column] = flag
    return row


def _dense(line: str, count: int) -> Iterator[tuple[int, str]]:
    values = line.split(",") if "," in line else line.split()
    if len(values) != count:
        raise ValueError(f"{len(values)} values separated by commas, for {count} attributes")
    return enumerate(values)


def _sparse(line: str, count: int) -> Iterator[tuple[int, str]]:
    if not line.endswith("}"):
        raise ValueError("the row does not end with }")
    for entry in filter(str.strip, line[1:-1].split(",")):
        parts = entry.split()
        if len(parts) != 2 or not parts[0].isdecimal() or int(parts[0]) >= count:
            raise ValueError(f"{entry.strip()[:60]!r} is not an attribute from 0 to {count - 1} and its value")
        yield int(parts[0]), parts[1]


@lru_cache(maxsize=1024)
def _flag(value: str) -> bool | None:
    """Whether a value means present. None for a missing one (?), or a measurement such as 0.37."""
    value = value.strip().strip("'\"").lower()
    if count := re.fullmatch(r"([0-9]+)(\.0*)?", value):
        return bool(count[1].strip("0"))
    return _FLAGS.get(value)
