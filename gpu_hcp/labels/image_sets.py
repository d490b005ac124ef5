"""Reads the splits that PASCAL VOC lists in ``ImageSets``."""

import os
from pathlib import Path

from gpu_hcp.labels.records import Skipped
from gpu_hcp.labels.splits import Splits
from gpu_hcp.labels.text import read_lines

_TASKS = ("Main", "", "Segmentation", "Layout", "Action")
_LEVELS_UP = 3


def chosen_files(folder: Path, files: list[Path], splits: Splits) -> tuple[list[Path], list[Skipped]]:
    """Return the label files of the chosen split, and a ``Skipped`` for each photo that it lists and that has none.

    ``files`` are all label files below ``folder``. With no ``ImageSets``, the folders' names give the splits.
    """
    by_split: dict[str, list[Path | Skipped]] = {}
    sets: dict[Path | None, list[Path]] = {}
    roots = {parent: _root(parent) for parent in {file.parent for file in files}}
    for file in files:
        sets.setdefault(roots[file.parent], []).append(file)
    for root, root_files in sets.items():
        for name, listed in _lists(root, root_files).items() if root else ():
            by_split.setdefault(name, []).extend(listed)
    if not by_split:
        return splits.files(folder, files), []
    chosen = list(dict.fromkeys(item for name in splits.choose(folder, by_split) for item in by_split[name]))
    return [item for item in chosen if isinstance(item, Path)], [item for item in chosen if isinstance(item, Skipped)]


def _root(home: Path) -> Path | None:
    """Return the nearest folder at or just above ``home`` that holds ``ImageSets``."""
    absolute = Path(os.path.abspath(home))
    return next((top for top in [absolute, *absolute.parents][:_LEVELS_UP] if os.path.isdir(top / "ImageSets")), None)


def _lists(root: Path, files: list[Path]) -> dict[str, list[Path | Skipped]]:
    """Return the label files that each list in ``ImageSets`` names, by the list's name.

    A list that names none of ``files`` is left out, such as that of a test split whose labels are withheld.
    """
    lists_by_task = (sorted((root / "ImageSets" / task).glob("[!.]*.txt")) for task in _TASKS)
    lists = next(filter(None, lists_by_task), [])
    # A photo in a subfolder of Annotations is listed with that subfolder.
    by_name = {file.stem: file for file in files}
    by_name |= {Path(os.path.abspath(f)).with_suffix("").as_posix().rpartition("/Annotations/")[2]: f for f in files}
    by_split = {}
    for path in lists:
        lines = [(number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip()]
        # A list such as cat_train.txt is not a split: it says which photos of train.txt show a cat.
        if "_" in path.stem and all(line.endswith((" -1", " 0", " 1")) for _, line in lines):
            continue
        listed = [
            _find(line, by_name) or Skipped(f"{path}, line {number}", f"there is no label file for {line!r}")
            for number, line in lines
        ]
        if any(isinstance(item, Path) for item in listed):
            by_split[path.stem] = listed
    return by_split


def _find(line: str, files: dict[str, Path]) -> Path | None:
    """Return the label file that a line of a list names, with or without a folder or an extension."""
    name = line.strip('"').replace("\\", "/")
    spellings = (name, os.path.splitext(name)[0], name.split(" ")[0], Path(name).stem)
    return next((files[spelling] for spelling in spellings if spelling in files), None)
