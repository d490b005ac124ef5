"""Reads predictions from any classifier, in the formats that ``annotate`` writes."""

import os
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.labels import jsonl
from gpu_hcp.labels.documents import without_whitespace
from gpu_hcp.labels.matching import best_matches
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Skipped
from gpu_hcp.labels.rows import heading, read_table
from gpu_hcp.labels.spellings import before_upload
from gpu_hcp.labels.text import read_start
from gpu_hcp.labels.words import check_concept_count

MAX_SCORES = 1 << 30  # Photos times concepts.
_COLUMNS = ("image", "concept", "score")
# Matches the quote that an export puts before a concept such as =1+1, so that a spreadsheet does not run it.
_FORMULA_GUARD = re.compile(r"^'(?='*\s*[=+\-@])")

Row = tuple[str, Any, Any, Any]  # The row's location in the file, and then the values of _COLUMNS.


@dataclass(frozen=True, slots=True)
class Scores:
    """A dense matrix of predicted scores, with the names of its photos and concepts."""

    names: list[str]  # In the file's order.
    concepts: list[str]  # Sorted.
    values: np.ndarray  # float32 [names, concepts]; 0 where the file gives none.

    def rows_for(self, paths: Sequence[StrPath]) -> list[int | None]:
        """Return each path's row, matched by the longest common suffix.

        It is None if the match is missing or ambiguous.
        """
        written = [os.fspath(path) for path in paths]
        rows = best_matches(written, self.names)
        if None in rows and any(originals := before_upload(written)):
            again = best_matches([original or "" for original in originals], self.names)
            return [other if row is None else row for row, other in zip(rows, again, strict=True)]
        return rows


def read_scores(path: StrPath) -> Scores:
    """Read scores from JSON Lines, CSV or Parquet.

    Any malformed row raises InputError, since skipping it would change the metrics.
    """
    path = Path(path)
    start = read_start(path)
    if start.startswith(b"PAR1"):
        reader = _parquet_rows
    elif without_whitespace(start).startswith((b"{", b"[")):
        reader = _json_rows
    else:
        reader = _table_rows
    names: dict[str, int] = {}
    concepts: dict[str, int] = {}
    rows, columns, values = array("q"), array("q"), array("f")
    for item, image, concept, score in reader(path):
        if not isinstance(image, str) or not image.strip():
            raise InputError(f'{item}: the row has no "image". Give each row its photo\'s name')
        row = names.setdefault(image, len(names))
        if name := name_at(concept, item):
            rows.append(row)
            columns.append(concepts.setdefault(name, len(concepts)))
            values.append(_score(item, score))
            check_concept_count(len(concepts), path)
        elif score not in (None, ""):
            raise InputError(f'{item}: the score has no "concept". Give each score its concept')
    if not concepts:
        raise InputError(f"{path} holds no score. Give a file such as `annotate --out` writes")
    if len(names) * len(concepts) > MAX_SCORES:
        raise InputError(f"{path}: photos times concepts is over the limit of {MAX_SCORES:,}. Give fewer")
    dense = np.zeros((len(names), len(concepts)), np.float32)
    indices = np.asarray(rows), np.asarray(columns)
    dense[indices] = values
    if len(clashes := np.flatnonzero(dense[indices] != np.asarray(values))):
        image, concept = list(names)[rows[clashes[0]]], list(concepts)[columns[clashes[0]]]
        raise InputError(f"{path}: {image!r} has two different scores for {concept!r}. Keep one")
    ordered = sorted(concepts)
    return Scores(list(names), ordered, dense.take([concepts[name] for name in ordered], axis=1))


def _score(item: str, written: Any) -> float:
    """Parse a score from 0 to 1. Raises InputError for anything else."""
    try:
        # A score has no thousands separator, so a comma must be a decimal comma.
        score = float(written.replace(",", ".") if isinstance(written, str) else written)
    except (TypeError, ValueError, OverflowError):
        score = np.nan
    if not 0 <= score <= 1:
        raise InputError(
            f"{item}: the score {str(written)[:40]!r} is not a number from 0 to 1. "
            "Give probabilities, not logits or percentages"
        )
    return score


def _json_rows(path: Path) -> Iterator[Row]:
    for record in jsonl.objects(path):
        if isinstance(record, Skipped):
            raise InputError(f"{record.item}: {record.reason}. Put one photo's object on each line")
        item, row = record
        fields = {heading(key): value for key, value in row.items()}
        if fields.get("error"):
            continue
        tags = fields.get("tags", [fields])
        if not isinstance(tags, list) or not all(isinstance(tag, dict) for tag in tags):
            raise InputError(f'{item}: no scores. Give "tags" as [{{"concept": "sky", "score": 0.9}}, ...]')
        for tag in tags or [{}]:
            tag = {heading(key): value for key, value in tag.items()}
            yield item, jsonl.photo_name(fields), tag.get("concept"), tag.get("score")


def _positions(place: str, header: list[str]) -> list[int]:
    """Return the positions of the image, concept and score columns."""
    headings = list(map(heading, header))
    if missing := [name for name in _COLUMNS if name not in headings]:
        raise InputError(f'{place}: there is no "{missing[0]}" column. Give image, concept and score')
    return list(map(headings.index, _COLUMNS))


def _table_rows(path: Path) -> Iterator[Row]:
    first, header, rows = read_table(path, "image,concept,score")
    positions = _positions(f"{path}, line {first}", header)
    for line, cells in rows:
        item = f"{path}, line {line}"
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(f"{item}: {len(cells)} cells under {len(header)} headings. Quote cells with commas")
        image, concept, score = (cells[position] if position < len(cells) else "" for position in positions)
        yield item, image.strip(), _FORMULA_GUARD.sub("", concept), score.strip()


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        with path.open("rb") as stream:
            file = parquet.ParquetFile(stream)
            header = file.schema_arrow.names
            columns = [header[position] for position in _positions(str(path), header)]
            number = 0
            for batch in file.iter_batches(columns=columns):
                for image, concept, score in zip(*(batch[name].to_pylist() for name in columns), strict=True):
                    number += 1
                    name = os.fsdecode(image) if isinstance(image, bytes) else image
                    yield f"{path}, row {number}", name, concept, score
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error}). Write it again") from error
