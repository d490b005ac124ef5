"""Rows as named columns: the one form in which they are made, stored, moved and read."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np


@dataclass(frozen=True, eq=False)
class Ragged:
    """A column whose rows have any number of values."""

    lengths: np.ndarray
    """uint32 [rows]."""
    values: np.ndarray

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> Self:
        return cls.of_terminated(np.frombuffer(os.fsencode("\0".join([*texts, ""])), np.uint8))

    @classmethod
    def of_terminated(cls, values: np.ndarray) -> Self:
        """From texts as the file system's bytes, each followed by a zero byte."""
        return cls(np.diff(np.flatnonzero(values == 0), prepend=-1).astype(np.uint32), values)

    def texts(self) -> list[str]:
        return os.fsdecode(self.values.tobytes()).split("\0")[:-1]

    @cached_property
    def starts(self) -> np.ndarray:
        """int64 [rows + 1]."""
        starts = np.zeros(len(self) + 1, np.int64)
        np.cumsum(self.lengths, out=starts[1:])
        return starts

    def copy(self) -> "Ragged":
        return Ragged(self.lengths.copy(), self.values.copy())

    def owners(self) -> np.ndarray:
        """The row of each value."""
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
    """Arrays that are to be written as one column, with no copy of them all. It gives only slices."""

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
        some = [self.parts[n][max(0, rows.start - self._starts[n]) : rows.stop - self._starts[n]] for n in numbers]
        return some[0] if len(some) == 1 else np.concatenate(some)


Column = np.ndarray | Ragged
_Stored = TypeVar("_Stored", np.ndarray, Ragged)
ROWS, TAGS, EMBEDDINGS, REGIONS, SKETCHES = GROUPS = "rows", "tags", "embeddings", "regions", "sketches"
GROUP_OF: dict[str, str] = {}
"""Each column's group. Each group is a file, so that one is replaced, or never opened, without the others."""
PLACE = "root", "path"
NO_ROWS = np.empty(0, np.int64)
UNCOMMITTED = 0
"""As a row's ``generation``: that of the commit which adds its segment."""


class _Named(Generic[_Stored]):
    def __init__(self, group: str = ROWS) -> None:
        self._group = group

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, GROUP_OF[name] = name, self._group

    def __get__(self, rows: "Rows", owner: type) -> _Stored:
        return cast(_Stored, rows.columns[self._name])


def prefix_of(root: str | None) -> str:
    """What stands before a row's relative path in its absolute one."""
    return "" if root is None else os.path.join(root, "")


@dataclass(frozen=True, eq=False)
class Rows:
    """Any of the columns that docs/index-format.md describes, for the same rows."""

    columns: Mapping[str, Column]
    roots: tuple[str | None, ...] = ()
    """What ``root`` numbers. None is for rows with no file."""

    root = _Named[np.ndarray]()
    path = _Named[Ragged]()
    stamp = _Named[np.ndarray]()
    generation = _Named[np.ndarray]()
    content_hash = _Named[np.ndarray]()
    picture_hash = _Named[np.ndarray]()
    dimensions = _Named[np.ndarray]()
    taken = _Named[np.ndarray]()
    position = _Named[np.ndarray]()
    reason = _Named[Ragged]()
    removed = _Named[np.ndarray]()
    concept = _Named[np.ndarray](TAGS)
    score = _Named[np.ndarray](TAGS)
    more_concept = _Named[Ragged](TAGS)
    more_score = _Named[Ragged](TAGS)
    untaught_concept = _Named[np.ndarray](TAGS)
    untaught_score = _Named[np.ndarray](TAGS)
    untaught_more_concept = _Named[Ragged](TAGS)
    untaught_more_score = _Named[Ragged](TAGS)
    taught = _Named[np.ndarray](TAGS)
    embedding = _Named[np.ndarray](EMBEDDINGS)
    code = _Named[np.ndarray](REGIONS)
    sketch = _Named[np.ndarray](SKETCHES)

    @classmethod
    def at(cls, roots: Iterable[str | None], paths: Sequence[str], **columns: Column) -> "Rows":
        """New rows, each with its root and the path below it."""
        numbers: dict[str | None, int] = {}
        root = np.array([numbers.setdefault(root, len(numbers)) for root in roots], np.uint32)
        return cls.below(tuple(numbers), root, paths, **columns)

    @classmethod
    def below(cls, roots: tuple[str | None, ...], root: np.ndarray, paths: Sequence[str], **columns: Column) -> "Rows":
        """As ``at``, with the roots numbered already."""
        generation = np.full(len(root), UNCOMMITTED, np.uint32)
        return cls({"root": root, "path": Ragged.of_texts(paths), "generation": generation, **columns}, roots)

    @classmethod
    def joined(cls, parts: Sequence["Rows"], to_write: bool = False) -> "Rows":
        """All have the same ``schema``. Roots that no row uses are dropped. Rows ``to_write`` serve nothing else."""
        numbers: dict[str | None, int] = {}
        renumbered = []
        for part in parts:
            used, places = np.unique_inverse(part.root)
            own = [numbers.setdefault(part.roots[root], len(numbers)) for root in used.tolist()]
            renumbered.append(np.array(own, np.uint32)[places])
        joins: dict[str, Any] = dict.fromkeys(("embedding", "code"), Stacked) if to_write else {}
        columns = {name: joins.get(name, joined)([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(columns | {"root": np.concatenate(renumbered)}, tuple(numbers))

    @property
    def schema(self) -> frozenset[object]:
        values = {name: each.values if isinstance(each, Ragged) else each for name, each in self.columns.items()}
        return frozenset((name, each.dtype.str, each.shape[1:]) for name, each in values.items())

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows({name: column[rows] for name, column in self.columns.items()}, self.roots)

    def __or__(self, other: "Rows") -> "Rows":
        """With the other's columns in place of any of the same name."""
        return Rows({**self.columns, **other.columns}, other.roots if "root" in other else self.roots)

    def without(self, name: str) -> "Rows":
        return Rows({other: column for other, column in self.columns.items() if other != name}, self.roots)

    def copy(self) -> "Rows":
        """Which keeps no file open."""
        return Rows({name: column.copy() for name, column in self.columns.items()}, self.roots)

    def row_roots(self) -> list[str | None]:
        return [self.roots[number] for number in self.root.tolist()]

    def images(self, prefix: Callable[[str | None], str] = prefix_of) -> list[str]:
        """Absolute paths; a row with no root is known by its name alone."""
        prefixes = {number: prefix(self.roots[number]) for number in np.unique(self.root).tolist()}
        return [prefixes[root] + path for root, path in zip(self.root.tolist(), self.path.texts(), strict=True)]


def joined(parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    if not isinstance(parts[0], Ragged):
        return np.concatenate(cast(Sequence[np.ndarray], parts))
    ragged = cast(Sequence[Ragged], parts)
    return Ragged(np.concatenate([part.lengths for part in ragged]), np.concatenate([part.values for part in ragged]))
