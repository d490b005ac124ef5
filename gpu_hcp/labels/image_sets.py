"""Reads the splits that PASCAL VOC lists in ``ImageSets``."""

import os
from pathlib import Path

from gpu_hcp.labels.records import Skipped
from gpu_hcp.labels.splits import Splits
from gpu_hcp.labels.text import read_lines

_TASKS = ("Main", "", "Segmentation", "Layout", "Action")
_LEVELS_UP = 3


def chosen_files(folder: Path, files: list[Path], splits: Splits) -> tuple[list[Path], list[Skipped]]:
    """Of the label files below ``folder``, those of the chosen split; and the listed photos that have none."""
    stated: dict[str, list[Path | Skipped]] = {}
    sets: dict[Path | None, list[Path]] = {}
    roots = {home: _root(home) for home in {file.parent for file in files}}
    for file in files:
        sets.setdefault(roots[file.parent], []).append(file)
    for root, own in sets.items():
        for name, listed in _lists(root, own).items() if root else ():
            stated.setdefault(name, []).extend(listed)
    if not stated:
        return splits.files(folder, files), []
    found = list(dict.fromkeys(each for name in splits.choose(folder, stated) for each in stated[name]))
    return [each for each in found if isinstance(each, Path)], [each for each in found if isinstance(each, Skipped)]


def _root(home: Path) -> Path | None:
    whole = Path(os.path.abspath(home))
    return next((top for top in [whole, *whole.parents][:_LEVELS_UP] if os.path.isdir(top / "ImageSets")), None)


def _lists(root: Path, files: list[Path]) -> dict[str, list[Path | Skipped]]:
    """Lists that name none of ``files``, as that of a test split whose labels are withheld, are left out."""
    found = (sorted((root / "ImageSets" / task).glob("[!.]*.txt")) for task in _TASKS)
    lists = next(filter(None, found), [])
    # A photo in a subfolder is listed with it.
    by_name = {file.stem: file for file in files}
    by_name |= {Path(os.path.abspath(f)).with_suffix("").as_posix().rpartition("/Annotations/")[2]: f for f in files}
    stated = {}
    for path in lists:
        lines = [(number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip()]
        # cat_train.txt says which photos of train.txt show a cat.
        if "_" in path.stem and all(line.endswith((" -1", " 0", " 1")) for _, line in lines):
            continue
        listed = [
            _find(line, by_name) or Skipped(f"{path}, line {number}", f"there is no label file for {line!r}")
            for number, line in lines
        ]
        if any(isinstance(each, Path) for each in listed):
            stated[path.stem] = listed
    return stated


def _find(line: str, files: dict[str, Path]) -> Path | None:
    name = line.strip('"').replace("\\", "/")
    spellings = (name, os.path.splitext(name)[0], name.split(" ")[0], Path(name).stem)
    return next((files[spelling] for spelling in spellings if spelling in files), None)
