"""``Rows``: the named columns in which an index's rows are made, stored and read."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from gpu_hcp.analyzers import ANALYZERS
from gpu_hcp.analyzers.metadata import METADATA
from gpu_hcp.analyzers.sketch import SKETCH

ROWS, TAGS, EMBEDDINGS, REGIONS, SKETCHES = GROUPS = "rows", "tags", "embeddings", "regions", "sketches"
GROUP_OF: dict[str, str] = {}
"""The group of every stored column, filled in below from ``Rows`` and from the analyzers.

Each group is a file of its own, so that it can be read or replaced without the others.
"""
PLACE = "root", "path"
"""The columns that say where a row's file is."""
NO_ROWS = np.empty(0, np.int64)
UNCOMMITTED = 0
"""In the column ``generation``, this stands for the generation of the commit that adds the row's segment."""


@dataclass(frozen=True, eq=False)
class Ragged:
    """A column whose rows have any number of values."""

    lengths: np.ndarray
    """uint32 [rows]."""
    values: np.ndarray
    """All rows' values, one row after another."""

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> Self:
        """Make a column with one text in each row. No text may contain a NUL."""
        return cls.of_terminated(np.frombuffer(os.fsencode("\0".join([*texts, ""])), np.uint8))

    @classmethod
    def of_terminated(cls, values: np.ndarray) -> Self:
        """Make a column from texts in the file system's encoding, each followed by a zero byte."""
        return cls(np.diff(np.flatnonzero(values == 0), prepend=-1).astype(np.uint32), values)

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[str]]) -> Self:
        """Make a column with any number of texts in each row, in UTF-8, each followed by a zero byte."""
        rows = ["\0".join([*texts, ""]).encode(errors="replace") if texts else b"" for texts in lists]
        return cls(np.fromiter(map(len, rows), np.uint32, len(rows)), np.frombuffer(b"".join(rows), np.uint8))

    def lists(self) -> list[list[str]]:
        """Return the texts of each row of a column that ``of_lists`` made."""
        content, starts = self.values.tobytes(), self.starts.tolist()
        return [content[start:end].decode().split("\0")[:-1] for start, end in pairwise(starts)]

    def texts(self) -> list[str]:
        return os.fsdecode(self.values.tobytes()).split("\0")[:-1]

    @cached_property
    def starts(self) -> np.ndarray:
        """int64 [rows + 1]: where each row starts in ``values``, and where the last one ends."""
        starts = np.zeros(len(self) + 1, np.int64)
        np.cumsum(self.lengths, out=starts[1:])
        return starts

    def copy(self) -> "Ragged":
        return Ragged(self.lengths.copy(), self.values.copy())

    def owners(self) -> np.ndarray:
        """Return the row that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: np.ndarray | slice) -> "Ragged":
        lengths, starts = self.lengths[rows], self.starts[:-1][rows]
        shifts = starts - (lengths.cumsum(dtype=np.int64) - lengths)
        if len(shifts) == 1 or (len(shifts) and (shifts == shifts[0]).all()):
            return Ragged(lengths, self.values[starts[0] : starts[-1] + lengths[-1]])
        return Ragged(lengths, self.values[np.repeat(shifts, lengths) + np.arange(lengths.sum(), dtype=int)])


class Stacked:
    """Arrays that are written as one column without being concatenated first. It can only be sliced."""

    def __init__(self, parts: Sequence[np.ndarray]) -> None:
        self.parts, self._starts = parts, [0, *accumulate(map(len, parts))]
        self.dtype, self.shape = parts[0].dtype, (len(self), *parts[0].shape[1:])
        self.nbytes = sum(part.nbytes for part in parts)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        numbers = range(
            bisect_right(self._starts, rows.start) - 1, min(bisect_left(self._starts, rows.stop), len(self.parts))
        )
        pieces = [self.parts[n][max(0, rows.start - self._starts[n]) : rows.stop - self._starts[n]] for n in numbers]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


Column = np.ndarray | Ragged
_Stored = TypeVar("_Stored", np.ndarray, Ragged)


class _ColumnAttribute(Generic[_Stored]):
    """A descriptor that exposes a column as an attribute of ``Rows``, and registers its group in ``GROUP_OF``."""

    def __init__(self, group: str = ROWS) -> None:
        self._group = group

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, GROUP_OF[name] = name, self._group

    def __get__(self, rows: "Rows", owner: type) -> _Stored:
        return cast(_Stored, rows.columns[self._name])


def prefix_of(root: str | None) -> str:
    """Return the text that turns a path below ``root`` into an absolute one. It is empty if there is no root."""
    return "" if root is None else os.path.join(root, "")


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of an index, with any of the columns that docs/index-format.md describes."""

    columns: Mapping[str, Column]
    roots: tuple[str | None, ...] = ()
    """The folders or URLs that the column ``root`` refers to by position. None is for rows with no file."""

    root = _ColumnAttribute[np.ndarray]()
    path = _ColumnAttribute[Ragged]()
    stamp = _ColumnAttribute[np.ndarray]()
    generation = _ColumnAttribute[np.ndarray]()
    content_hash = _ColumnAttribute[np.ndarray]()
    picture_hash = _ColumnAttribute[np.ndarray]()
    dimensions = _ColumnAttribute[np.ndarray]()
    taken = _ColumnAttribute[np.ndarray]()
    taken_source = _ColumnAttribute[np.ndarray]()
    keywords = _ColumnAttribute[Ragged]()
    sidecar_stamp = _ColumnAttribute[np.ndarray]()
    span = _ColumnAttribute[np.ndarray]()
    position = _ColumnAttribute[np.ndarray]()
    reason = _ColumnAttribute[Ragged]()
    removed = _ColumnAttribute[np.ndarray]()
    concept = _ColumnAttribute[np.ndarray](TAGS)
    score = _ColumnAttribute[np.ndarray](TAGS)
    more_concept = _ColumnAttribute[Ragged](TAGS)
    more_score = _ColumnAttribute[Ragged](TAGS)
    untaught_concept = _ColumnAttribute[np.ndarray](TAGS)
    untaught_score = _ColumnAttribute[np.ndarray](TAGS)
    untaught_more_concept = _ColumnAttribute[Ragged](TAGS)
    untaught_more_score = _ColumnAttribute[Ragged](TAGS)
    taught = _ColumnAttribute[np.ndarray](TAGS)
    embedding = _ColumnAttribute[np.ndarray](EMBEDDINGS)
    code = _ColumnAttribute[np.ndarray](REGIONS)
    sketch = _ColumnAttribute[np.ndarray](SKETCHES)

    @classmethod
    def at(cls, roots: Iterable[str | None], paths: Sequence[str], **columns: Column) -> "Rows":
        """Make new rows from each one's root and its path below that root."""
        numbers: dict[str | None, int] = {}
        root = np.array([numbers.setdefault(root, len(numbers)) for root in roots], np.uint32)
        return cls.below(tuple(numbers), root, paths, **columns)

    @classmethod
    def below(cls, roots: tuple[str | None, ...], root: np.ndarray, paths: Sequence[str], **columns: Column) -> "Rows":
        """Make new rows as ``at`` does, from the distinct ``roots`` and each row's position ``root`` among them."""
        generation = np.full(len(root), UNCOMMITTED, np.uint32)
        return cls({"root": root, "path": Ragged.of_texts(paths), "generation": generation, **columns}, roots)

    @classmethod
    def joined(cls, parts: Sequence["Rows"], to_write: bool = False) -> "Rows":
        """Concatenate parts that have the same ``schema``, and drop the roots that no row uses.

        With ``to_write``, the large columns are ``Stacked`` instead of copied, so the result can only be written.
        """
        numbers: dict[str | None, int] = {}
        renumbered = []
        for part in parts:
            used, places = np.unique_inverse(part.root)
            new_numbers = [numbers.setdefault(part.roots[root], len(numbers)) for root in used.tolist()]
            renumbered.append(np.array(new_numbers, np.uint32)[places])
        joins: dict[str, Any] = dict.fromkeys(("embedding", "code"), Stacked) if to_write else {}
        columns = {name: joins.get(name, joined)([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(columns | {"root": np.concatenate(renumbered)}, tuple(numbers))

    @property
    def schema(self) -> frozenset[object]:
        """The name, dtype and row shape of every column. Rows can be joined if their schemas are equal."""
        values = {
            name: column.values if isinstance(column, Ragged) else column for name, column in self.columns.items()
        }
        return frozenset((name, column.dtype.str, column.shape[1:]) for name, column in values.items())

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows({name: column[rows] for name, column in self.columns.items()}, self.roots)

    def __or__(self, other: "Rows") -> "Rows":
        """Combine the columns of both. Where a name is in both, the other's column wins."""
        return Rows({**self.columns, **other.columns}, other.roots if "root" in other else self.roots)

    def without(self, name: str) -> "Rows":
        return Rows({other: column for other, column in self.columns.items() if other != name}, self.roots)

    def copy(self) -> "Rows":
        """Return a copy in memory, which keeps no mapped file open."""
        return Rows({name: column.copy() for name, column in self.columns.items()}, self.roots)

    def row_roots(self) -> list[str | None]:
        """Return each row's root."""
        return [self.roots[number] for number in self.root.tolist()]

    def images(self, prefix: Callable[[str | None], str] = prefix_of) -> list[str]:
        """Return each row's absolute path or URL, or just its name if it has no root."""
        prefixes = {number: prefix(self.roots[number]) for number in np.unique(self.root).tolist()}
        return [prefixes[root] + path for root, path in zip(self.root.tolist(), self.path.texts(), strict=True)]


_BOOKKEEPING = {"root", "path", "stamp", "generation", "reason", "removed", "sidecar_stamp", "keywords", "span"}
"""The stored columns that no analyzer can take."""


def _register_analyzers() -> None:
    """Put the analyzers' new columns in the group ``rows``, where a release that does not know them also keeps them."""
    taken = set(GROUP_OF) - {*METADATA.outputs, *SKETCH.outputs}
    for analyzer in ANALYZERS:
        inputs = {"pixels", *(name for name, group in GROUP_OF.items() if group != TAGS)} - _BOOKKEEPING
        if unknown := set(analyzer.inputs) - inputs:
            raise ValueError(f"the analyzer {analyzer.name!r} takes {sorted(unknown)}. Use any of {sorted(inputs)}")
        for name in (*analyzer.outputs, analyzer.version_column):
            if name in taken:
                raise ValueError(f"the analyzer {analyzer.name!r} makes the column {name!r}, which exists already")
            taken.add(name)
            GROUP_OF.setdefault(name, ROWS)


_register_analyzers()


def joined(parts: Sequence[Column]) -> Column:
    """Concatenate the parts of a plain or ragged column. A single part is not copied."""
    if len(parts) == 1:
        return parts[0]
    if not isinstance(parts[0], Ragged):
        return np.concatenate(cast(Sequence[np.ndarray], parts))
    ragged = cast(Sequence[Ragged], parts)
    return Ragged(np.concatenate([part.lengths for part in ragged]), np.concatenate([part.values for part in ragged]))
