"""Reads YOLO: a text file of rows for each photo, and one file that names the classes."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.labels.folders import each_file, walk
from gpu_hcp.io.labels.matching import best_matches
from gpu_hcp.io.labels.records import Entry, Skipped
from gpu_hcp.io.labels.shapes import Outline, add_shape
from gpu_hcp.io.labels.text import read_lines, read_start
from gpu_hcp.io.labels.words import concept_name, name_in

_ROW = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*\d+(?:\.0*)?(?:[ \t]+[-+.\d][-+.\deE]*){4}", re.MULTILINE)
_YAML_NAMES = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf)?names[ \t]*:")
_OTHER_TEXT = re.compile(
    r"(classes|labels|(train|val|valid|test|trainval)\d{0,4}|readme.*|licen[sc]e|notes)\.txt", re.IGNORECASE
)
_LEVELS_UP = 3
# A box may reach past the edge, but values beyond this are pixels.
_LARGEST_FRACTION = 2.0


def has_rows(start: bytes) -> bool:
    return bool(_ROW.search(start))


def names_classes(path: Path, start: bytes) -> bool:
    """A list of names looks like any text, so only the YAML is known by its content."""
    return _is_name_list(path) or bool(_YAML_NAMES.search(start))


def read(path: Path, split: str) -> Iterator[Entry | Skipped]:
    """``path`` names the classes, or is a folder of rows, or one photo's rows."""
    is_folder = path.is_dir()
    given = not is_folder and names_classes(path, read_start(path))
    names_file = path if given else _find_names(path if is_folder else path.parent)
    if _is_name_list(names_file):
        settings, names = {}, _listed_names(names_file)
    else:
        settings = _load_yaml(names_file)
        names = _yaml_names(names_file, settings.get("names"))
    if not given and not is_folder:
        files = [path]
    else:
        folder = path if is_folder else path.parent
        has_split = names_file.parent == folder and settings.get(split)
        files = _split_files(names_file, settings, split) if has_split else _row_files(folder)
    if not files:
        raise InputError(f"{path}: there are no YOLO .txt files in or below its folder. Give their folder")
    yield from each_file(files, partial(_read_rows, names_file, names, "kpt_shape" in settings))


def _is_name_list(path: Path) -> bool:
    return path.suffix.lower() == ".names" or path.name.lower() == "classes.txt"


def _find_names(folder: Path) -> Path:
    """The nearest: in the folder, or else just above it, or else below it."""
    near = [folder, *Path(os.path.abspath(folder)).parents[:_LEVELS_UP]]
    for each in [*near, None]:
        files = sorted(filter(os.path.isfile, each.glob("[!.]*"))) if each else walk(folder)
        suffixes = (".yaml", ".yml")
        yamls = [f for f in files if f.suffix.lower() in suffixes and names_classes(f, read_start(f))]
        found = yamls or [file for file in files if _is_name_list(file)]
        usual = [file for file in found if file.name.lower() in ("data.yaml", "obj.names")] or found
        if len({read_start(file) for file in usual}) > 1:
            raise InputError(f"both {usual[0]} and {usual[-1]} name the classes. Give the one to use")
        if usual:
            return usual[0]
    raise InputError(f"{folder} holds YOLO rows, but no data.yaml, obj.names or classes.txt. Add one")


def _listed_names(path: Path) -> dict[int, str]:
    names = [concept_name(line) for line in read_lines(path)]
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise InputError(
            f"{path}, line {names.index('') + 1}: an empty line leaves the classes' numbers in doubt. "
            "Remove it, or give that class a name"
        )
    return dict(enumerate(names))


def _load_yaml(path: Path) -> dict[str, Any]:
    import yaml

    try:
        # This loader makes only strings, lists and mappings, so a class called "no" or "007" stays so.
        settings = yaml.load("".join(read_lines(path)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or "unreadable"
        raise InputError(f"{path}{line}: not valid YAML ({problem}). Correct it") from error
    return settings if isinstance(settings, dict) else {}


def _yaml_names(path: Path, names: Any) -> dict[int, str]:
    if isinstance(names, list):
        return dict(enumerate(map(name_in, names)))
    if isinstance(names, dict) and all(re.fullmatch("[0-9]{1,9}", number) for number in names):
        return {int(number): name_in(name) for number, name in names.items()}
    raise InputError(f'{path}: "names" must list the classes, or map their numbers to them. Correct it')


def _split_files(path: Path, settings: dict[str, Any], split: str) -> list[Path]:
    """The rows of the photos that the YAML gives to ``split``."""
    places = settings[split]
    base = settings.get("path")
    bases = [path.parent / base, path.parent] if isinstance(base, str) else [path.parent]
    files: list[Path] = []
    for place in places if isinstance(places, list) else [places]:
        if not isinstance(place, str):
            raise InputError(f'{path}: "{split}" must name folders or lists of photos. Correct it')
        # Paths often start on the machine that wrote them, so ever shorter endings are tried.
        parts = Path(place.replace("\\", "/")).parts
        tried = (base.joinpath(*parts[cut:]) for cut in range(len(parts) or 1) for base in bases)
        files += next(filter(None, (_rows_of(photos, path.parent) for photos in tried)), [])
    if not files:
        raise InputError(
            f'{path}: found no labels for its "{split}" photos. Correct that path, or give the labels\' folder'
        )
    return list(dict.fromkeys(files))


def _rows_of(photos: Path, root: Path) -> list[Path]:
    """For a folder of photos, or a list of them, the files of their rows."""
    if os.path.isfile(photos):
        listed = (line.strip().replace("\\", "/") for line in read_lines(photos))
        files = _row_files(root)
        wanted = [os.path.splitext(_beside_images(Path(name)))[0] + ".txt" for name in listed if name]
        rows = best_matches(wanted, list(map(str, files)))
        return [files[row] for row in rows if row is not None]
    return next((_row_files(f) for f in (_beside_images(photos), photos) if os.path.isdir(f)), [])


def _beside_images(path: Path) -> Path:
    """YOLO keeps the rows for ``images/...`` in ``labels/...``."""
    before, found, after = f"/{path}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}"[1:]) if found else path


def _row_files(folder: Path) -> list[Path]:
    """Every text file, also an empty or malformed one, in the folders where some file has rows."""
    texts = [f for f in walk(folder) if f.suffix.lower() == ".txt" and not _OTHER_TEXT.fullmatch(f.name)]
    homes: set[Path] = set()
    for file in texts:
        if file.parent not in homes and has_rows(read_start(file)):
            homes.add(file.parent)
    return [file for file in texts if file.parent in homes]


def _read_rows(names_file: Path, names: dict[int, str], posed: bool, path: Path) -> Iterator[Entry | Skipped]:
    entry = Entry.of_own_file(path)
    entry.size = (1, 1)
    for number, line in enumerate(read_lines(path), 1):
        if not (row := line.split()):
            continue
        item = f"{path}, line {number}"
        if not (match := re.fullmatch(r"([0-9]{1,9})(\.0*)?", row[0])):
            yield Skipped(item, f"{row[0][:40]!r} is not a class number")
        elif concept := names.get(int(match[1])):
            yield from add_shape(entry, concept, partial(_outline, row[1:5] if posed else row[1:]), item)
        else:
            yield Skipped(item, f"{names_file} names no class {row[0]}")
    yield entry


def _outline(row: list[str]) -> Outline:
    """A centre and a size, or a polygon. An odd value at the end is a confidence."""
    values = [float(value) for value in row[: len(row) // 2 * 2]]
    if row and (len(values) < 4 or max(map(abs, values)) > _LARGEST_FRACTION):
        raise ValueError
    if len(values) != 4:
        return zip(values[::2], values[1::2], strict=True)
    x, y, width, height = values
    return [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]
