"""Chooses among the parts of a set that states its splits."""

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
    """``train``, ``trainval``, ``val`` or ``test``, also for such names as ``val2017`` and ``obj_train_data``."""
    match = _NAME.fullmatch(name.lower()) if len(name) < 100 else None
    return _ROLES[match[1]] if match else None


def split_in(names: Iterable[str]) -> str:
    """The first of a path's parts that names a split, or else nothing."""
    return next(filter(role, names), "")


def split_of(file: Path, folder: Path) -> str:
    """The split that a folder below ``folder`` names, or else a word in the file's name."""
    return split_in([*file.parent.relative_to(folder).parts, *re.split("[_. -]", file.stem)])


@dataclass
class Splits:
    asked: str | None = None
    held_out: bool = False
    """Whether the labels are to measure a model, and not to train one."""
    chosen: list[str] | None = None

    def choose(self, path: Path, stated: Iterable[str]) -> list[str]:
        """The names to read. The empty name stands for photos that are in no split."""
        names = list(dict.fromkeys(stated))
        # What lies inside a split has been chosen already.
        if self.chosen is not None or not any(names):
            return names
        self.chosen = self._named(path, names, self.asked) if self.asked else self._usual(path, names)
        if "" in names and "" not in self.chosen:
            _warn(f"{path}: photos that are in none of its splits ({_listed(names)}) are left out")
        return self.chosen

    def among(self, path: Path, records: Iterable[tuple[str, Entry | Skipped]]) -> Iterator[Entry | Skipped]:
        """The records of the chosen splits."""
        records = list(records)
        chosen = set(self.choose(path, (name for name, record in records if isinstance(record, Entry))))
        return (record for name, record in records if name in chosen or (not name and isinstance(record, Skipped)))

    def files(self, folder: Path, files: list[Path]) -> list[Path]:
        """Those in the chosen splits, where folders below ``folder`` name them."""
        names = {home: split_in(home.relative_to(folder).parts) for home in dict.fromkeys(f.parent for f in files)}
        chosen = self.choose(folder, names.values())
        return [file for file in files if names[file.parent] in chosen]

    def check_used(self, path: Path) -> None:
        if self.asked and self.chosen is None:
            wanted = role(self.asked)
            if not wanted or wanted not in (role(path.stem), role(path.parent.name)):
                raise UsageError(f"{path} states no splits, so it has no split {self.asked!r}. Leave out --split")

    def _named(self, path: Path, names: list[str], asked: str) -> list[str]:
        exact = [name for name in names if name.lower() == asked.lower()]
        alike = [name for name in names if role(name) == _ROLES.get(asked.lower(), "")]
        if not exact and not alike:
            raise UsageError(f"{path} has no split {asked!r}. Give --split one of: {_listed(names)}")
        return exact or alike

    def _usual(self, path: Path, names: list[str]) -> list[str]:
        def having(*roles: str | None) -> list[str]:
            return next(filter(None, ([name for name in names if role(name) == each] for each in roles)), [])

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
