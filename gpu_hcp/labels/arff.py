"""Reads Mulan's ARFF files, which have a row for each photo and a 0/1 attribute for each blob and each word.

A blob is a cluster of region features (a visual word), and a word is a concept.
"""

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
"""The most values that a file may hold, counted as rows times attributes."""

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
    """The contents of an ARFF file of n photos, V concepts and B blobs."""

    concepts: list[str]
    truth: np.ndarray
    """bool [n, V]: which photo has which concept."""
    blob_names: list[str]
    blobs: np.ndarray
    """bool [n, B]: which photo has which blob."""
    skipped: list[Skipped]


def is_arff(path: StrPath) -> bool:
    """Tell by its content whether a file is ARFF. Anything that is not a readable file gives False."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    return bool(_DECLARATION.search(_read_ascii_start(path)))


def check_split(path: StrPath, split: str | None) -> None:
    """Raise UsageError if a ``split`` is requested that the file's path does not name. ARFF has no splits inside."""
    Splits(split).check_used(Path(path))


def read_arff(
    path: StrPath, words: Words | None = None, blobs: Sequence[str] | None = None, strict: bool = False
) -> BlobTable:
    """Read an ARFF file, and divide its attributes into words and blobs.

    One of ``words`` and ``blobs`` is needed, and the other follows from it. ``words`` is a word list or Mulan's label
    XML, and ``blobs`` are the blob names of a trained model. Malformed rows are left out and listed in ``skipped``;
    with ``strict`` they raise InputError.
    """
    if words is None and blobs is None:
        raise InputError(
            f"{path} does not say which attributes are words. "
            "Name them with --vocabulary: Mulan's label XML, or a list with one word on each line"
        )
    lines = ((number, line.strip()) for number, line in enumerate(read_lines(path), 1))
    lines = ((number, line) for number, line in lines if line and not line.startswith("%"))
    attributes = _read_header(path, lines)
    concepts, blob_names = _divide_attributes(path, list(attributes), words, blobs)
    table, skipped = _read_rows(path, lines, attributes)
    if strict and skipped:
        raise InputError(f"{skipped[0].item}: {skipped[0].reason}. Without --strict it is skipped")

    columns = {name: column for column, name in enumerate(attributes)}
    blob_columns = [columns.pop(name) for name in blob_names]
    truth = np.zeros((len(table), len(concepts)), bool)
    positions = {concept: position for position, concept in enumerate(concepts)}
    for name, column in columns.items():
        if concept_name(name) in positions:
            truth[:, positions[concept_name(name)]] |= table[:, column]
    if not truth.any():
        raise InputError(f"{path} gives no photo a word. Give a file with labelled rows")
    return BlobTable(concepts, truth, blob_names, table.take(blob_columns, 1), skipped)


def _read_ascii_start(path: StrPath) -> str:
    """Return the start of a file as ASCII, to detect its format.

    Zero bytes are dropped so that a UTF-16 file is recognised too, and can be refused with a clear message.
    """
    with reading(path), open(path, "rb") as stream:
        return stream.read(_START_BYTES).decode("ascii", "ignore").replace("\0", "").replace("\r", "\n")


def _read_header(path: StrPath, lines: _Lines) -> dict[str, bool]:
    """Return each attribute's name with its value in a sparse row that omits it: the first value declared, or 0."""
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
        values = [False] if numeric else [_parse_flag(value) for value in kind.strip("{}").split(",")]
        if None in values:
            raise InputError(
                f"{path}, line {number}: attribute {name!r} is {kind[:60]!r}, but blobs and words are "
                "{0,1} or numeric. Remove the attribute"
            )
        if name in attributes or not name_at(name, f"{path}, line {number}"):
            raise InputError(f"{path}, line {number}: the name {name!r} is repeated or empty. Rename it")
        attributes[name] = bool(values[0])
    raise InputError(f"{path} has no @data line. Give the whole ARFF file")


def _divide_attributes(
    path: StrPath, names: list[str], words: Words | None, blobs: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Divide the attribute ``names`` into the concepts and the names of the blobs."""
    declared = set(names)
    if missing := [name for name in blobs or () if name not in declared]:
        raise InputError(
            f"{path} lacks {len(missing)} of the model's blobs, such as {missing[0]!r}. "
            "Give a file with the attributes that the model was trained on"
        )
    model_blobs = set(blobs or ())
    available = dict.fromkeys(concept_name(name) for name in names if name not in model_blobs)
    if words is None:
        return list(available), list(blobs or ())
    file = words if isinstance(words, str | os.PathLike) else None
    is_label_xml = file is not None and _read_ascii_start(file).lstrip().startswith("<")
    concepts = _read_label_xml(file) if file and is_label_xml else as_vocabulary(words).concepts
    if missing := [concept for concept in concepts if concept not in available]:
        raise InputError(
            f"{path} has no attribute for {len(missing)} of the words in {file or 'the vocabulary'}, "
            f"such as {missing[0]!r}. Correct or remove them"
        )
    if blobs is None:
        chosen = set(concepts)
        is_word = [concept_name(name) in chosen for name in names]
        span = range(len(names)) if is_label_xml else _blob_span(names, is_word)
        blobs = [names[column] for column in span if not is_word[column]]
    if not blobs:
        raise InputError(f"{words} names every attribute of {path}, so no blob is left. Name only the words")
    return concepts, list(blobs)


def _blob_span(names: list[str], is_word: list[bool]) -> range:
    """Return the range of columns that may be blobs.

    A word list may select only some of the words. The others must not become blobs, which would leak the labels. So if
    a series of numbered attributes (Cluster1, Cluster2, ...) lies wholly on one side of the selected words, the blobs
    end where that series does.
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
    # ValueError and LookupError come from entities and unknown encodings.
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} cannot be read as XML: {error}. Correct it") from error
    concepts = dict.fromkeys(name_at(label.get("name", ""), path) for label in labels)
    if not concepts or "" in concepts:
        raise InputError(f'{path} is not a Mulan label file. Give each word as <label name="sky"/>')
    return list(concepts)


def _read_rows(path: StrPath, lines: _Lines, attributes: dict[str, bool]) -> tuple[np.ndarray, list[Skipped]]:
    """Return the values as bool [n, attributes], and the malformed rows that were skipped."""
    names, defaults = list(attributes), bytes(attributes.values())
    cells, skipped = bytearray(), []
    for number, line in lines:
        try:
            cells += _parse_row(line.partition("%")[0].rstrip(), names, defaults)
        except ValueError as error:
            skipped.append(Skipped(f"{path}, line {number}", str(error)))
        if len(cells) > MAX_CELLS:
            raise InputError(f"{path} has over {MAX_CELLS:,} values (rows times attributes). Use fewer rows")
    if not cells:
        cause = f"{skipped[0].item}: {skipped[0].reason}" if skipped else f"{path}: nothing follows @data"
        raise InputError(f"{cause}. No usable row is left; correct the file")
    return np.frombuffer(cells, bool).reshape(-1, len(names)), skipped


def _parse_row(line: str, names: list[str], defaults: bytes) -> bytearray:
    """Parse a row into one byte for each attribute. Raises ValueError with the reason if it is malformed."""
    row = bytearray(defaults)
    for column, value in _sparse(line, len(names)) if line.startswith("{") else _dense(line, len(names)):
        if (flag := _parse_flag(value)) is None:
            raise ValueError(f"{names[column]!r} is {value.strip()[:60]!r}, not 0, 1 or a count")
        row[column] = flag
    return row


def _dense(line: str, count: int) -> Iterator[tuple[int, str]]:
    """Return the (column, value) pairs of a row that lists all ``count`` values."""
    values = line.split(",") if "," in line else line.split()
    if len(values) != count:
        raise ValueError(f"{len(values)} values separated by commas, for {count} attributes")
    return enumerate(values)


def _sparse(line: str, count: int) -> Iterator[tuple[int, str]]:
    """Yield the (column, value) pairs of a row in the sparse form, such as ``{3 1, 17 1}``."""
    if not line.endswith("}"):
        raise ValueError("the row does not end with }")
    for entry in filter(str.strip, line[1:-1].split(",")):
        parts = entry.split()
        if len(parts) != 2 or not parts[0].isdecimal() or int(parts[0]) >= count:
            raise ValueError(f"{entry.strip()[:60]!r} is not an attribute from 0 to {count - 1} and its value")
        yield int(parts[0]), parts[1]


@lru_cache(maxsize=1024)
def _parse_flag(value: str) -> bool | None:
    """Return whether a value means "present", or None for a missing value (?) or a measurement such as 0.37."""
    value = value.strip().strip("'\"").lower()
    if count := re.fullmatch(r"([0-9]+)(\.0*)?", value):
        return bool(count[1].strip("0"))
    return _FLAGS.get(value)
