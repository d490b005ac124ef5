"""Finds and reads the file that names a YOLO set's classes."""

import os
import re
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.folders import walk
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.text import read_lines, read_start

_YAML_NAMES = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf)?names[ \t]*:")
_LEVELS_UP = 3


def names_classes(path: Path, start: bytes) -> bool:
    """Tell whether a file names the classes. YAML is recognised by its content, and a plain list only by its name."""
    return is_name_list(path) or bool(_YAML_NAMES.search(start))


def is_name_list(path: Path) -> bool:
    return path.suffix.lower() in (".names", ".labels") or path.name.lower() == "classes.txt"


def find_names(folder: Path) -> Path:
    """Return the nearest file of class names: in ``folder``, or else just above it, or else below it."""
    near = [folder, *Path(os.path.abspath(folder)).parents[:_LEVELS_UP]]
    for candidate in [*near, None]:
        files = sorted(filter(os.path.isfile, candidate.glob("[!.]*"))) if candidate else walk(folder)
        suffixes = (".yaml", ".yml")
        yamls = [f for f in files if f.suffix.lower() in suffixes and names_classes(f, read_start(f))]
        found = yamls or [file for file in files if is_name_list(file)]
        usual = [file for file in found if file.name.lower() in ("data.yaml", "obj.names")] or found
        if len({read_start(file) for file in usual}) > 1:
            raise InputError(f"both {usual[0]} and {usual[-1]} name the classes. Give the one to use")
        if usual:
            return usual[0]
    raise InputError(f"{folder} holds YOLO rows, but no data.yaml, obj.names or classes.txt. Add one")


def listed_names(path: Path) -> dict[int, str]:
    """Read a file with one class name on each line, and return the names by class number."""
    names = [name_at(line, f"{path}, line {number}") for number, line in enumerate(read_lines(path), 1)]
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise InputError(
            f"{path}, line {names.index('') + 1}: an empty line leaves the classes' numbers in doubt. "
            "Remove it, or give that class a name"
        )
    return dict(enumerate(names))


def load_yaml(path: Path) -> dict[str, Any]:
    """Parse a YAML mapping. Any other document gives an empty dict, and invalid YAML raises InputError."""
    import yaml

    text = "".join(read_lines(path))
    try:
        # BaseLoader makes only strings, lists and mappings, so a class called "no" or "007" keeps its name.
        settings = yaml.load(text, yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}, line {number}: YAML does not allow U+{error.character:04X}. Remove it") from error
    except (yaml.YAMLError, RecursionError) as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        problem = getattr(error, "problem", None) or "unreadable"
        raise InputError(f"{path}{line}: not valid YAML ({problem}). Correct it") from error
    return settings if isinstance(settings, dict) else {}


def yaml_names(path: Path, names: Any) -> dict[int, str]:
    """Return the class names by number, from the ``names`` value of a YAML file."""
    if isinstance(names, list):
        return {number: name_at(name, f"{path}, class {number}") for number, name in enumerate(names)}
    if isinstance(names, dict) and all(re.fullmatch("[0-9]{1,9}", number) for number in names):
        return {int(number): name_at(name, f"{path}, class {number}") for number, name in names.items()}
    raise InputError(f'{path}: "names" must list the classes, or map their numbers to them. Correct it')
