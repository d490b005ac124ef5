"""Chooses which of a data set's training, validation and test splits to read."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gpu_hcp.core.errors import UsageError
from gpu_hcp.labels.records import Entry, Skipped

_ROLES = {"train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "holdout"), "val")
_NAME = re.compile(rf"(?:.*[_.-])??({'|'.join(_ROLES)})(?:[_. -]?(?:\d+|set|data|images|labels|annotations|dev))*")


@lru_cache(maxsize=4096)
def role(name: str) -> str | None:
    """Return ``train``, ``trainval``, ``val``, ``test`` or None for a name like ``val2017`` or ``obj_train_data``."""
    match = _NAME.fullmatch(name.lower()) if len(name) < 100 else None
    return _ROLES[match[1]] if match else None


def split_in(names: Iterable[str]) -> str:
    """Return the first of a path's parts that names a split, or an empty string."""
    return next(filter(role, names), "")


def split_of(file: Path, folder: Path) -> str:
    """Return the split that is named by a folder between ``folder`` and the file, or else by a word in its name."""
    return split_in([*file.parent.relative_to(folder).parts, *re.split("[_. -]", file.stem)])


@dataclass
class Splits:
    """The choice of splits for one read of labels. It is made once, when a reader first meets named splits."""

    requested: str | None = None
    """The value of ``--split``."""
    held_out: bool = False
    """Whether the labels are for evaluating a model rather than training one."""
    chosen: list[str] | None = None
    """The names of the splits that are read, once they have been chosen."""

    def choose(self, path: Path, stated: Iterable[str]) -> list[str]:
        """Return those of the ``stated`` split names to read. The empty name stands for photos that are in no split."""
        names = list(dict.fromkeys(stated))
        # Once a split has been chosen, everything inside it is read.
        if self.chosen is not None or not any(names):
            return names
        self.chosen = self._by_request(path, names, self.requested) if self.requested else self._by_default(path, names)
        if "" in names and "" not in self.chosen:
            _warn(f"{path}: photos that are in none of its splits ({_listed(names)}) are left out")
        return self.chosen

    def among(self, path: Path, records: Iterable[tuple[str, Entry | Skipped]]) -> Iterator[Entry | Skipped]:
        """Return the records that are in the chosen splits. ``records`` are pairs of a split's name and a record."""
        records = list(records)
        chosen = set(self.choose(path, (name for name, record in records if isinstance(record, Entry))))
        return (record for name, record in records if name in chosen or (not name and isinstance(record, Skipped)))

    def files(self, folder: Path, files: list[Path]) -> list[Path]:
        """Return the files that are in the chosen splits, as named by the folders below ``folder``."""
        names = {home: split_in(home.relative_to(folder).parts) for home in dict.fromkeys(f.parent for f in files)}
        chosen = self.choose(folder, names.values())
        return [file for file in files if names[file.parent] in chosen]

    def check_used(self, path: Path) -> None:
        """Raise UsageError if a split was requested, and neither the labels nor their path named it."""
        if self.requested and self.chosen is None:
            wanted = role(self.requested)
            if not wanted or wanted not in (role(split_of(path, path.parent)), role(path.stem), role(path.parent.name)):
                raise UsageError(f"{path} states no splits, so it has no split {self.requested!r}. Leave out --split")

    def _by_request(self, path: Path, names: list[str], requested: str) -> list[str]:
        """Return the names that equal the requested one, or else those with the same role."""
        exact = [name for name in names if name.lower() == requested.lower()]
        alike = [name for name in names if role(name) == _ROLES.get(requested.lower(), "")]
        if not exact and not alike:
            raise UsageError(f"{path} has no split {requested!r}. Give --split one of: {_listed(names)}")
        return exact or alike

    def _by_default(self, path: Path, names: list[str]) -> list[str]:
        """Return the training splits, or with ``held_out`` the validation or test splits, or the nearest substitute."""

        def having(*roles: str | None) -> list[str]:
            return next(filter(None, ([name for name in names if role(name) == wanted] for wanted in roles)), [])

        if not any(map(role, names)):
            return names
        if chosen := having("val", "test") if self.held_out else having("train", "trainval", None):
            return chosen
        if self.held_out:
            if others := list(filter(None, having(None))):
                return others
            _warn(f"{path} has no held-out split, so the model is measured on its training split")
        elif len(names) > 1:
            raise UsageError(f"{path} has no training split. To train on another, give --split: {_listed(names)}")
        else:
            _warn(f"{path} has only the held-out split {names[0]!r}, so the model is trained on that")
        return names


def _listed(names: list[str]) -> str:
    return ", ".join(sorted(filter(None, names))[:30])


def _warn(message: str) -> None:
    logging.getLogger("gpu_hcp").warning("%s", message)
