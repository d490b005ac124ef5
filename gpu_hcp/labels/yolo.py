"""Reads YOLO labels: a text file for each photo with a row for each object, and one file that names the classes."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.folders import each_file
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.shapes import Outline, add_shape
from gpu_hcp.labels.splits import Splits, role
from gpu_hcp.labels.text import read_lines, read_start
from gpu_hcp.labels.yolo_names import find_names, is_name_list, listed_names, load_yaml, names_classes, yaml_names
from gpu_hcp.labels.yolo_sets import chosen_files, endings, has_rows, is_photo

# A box may reach past the photo's edge, but values above this must be pixels rather than fractions.
_LARGEST_FRACTION = 2.0
_DARKNET = re.compile(rb"(?:^|[\r\n])(?:\xef\xbb\xbf)?[ \t]*(classes|names|train)[ \t]*=")


def is_darknet(path: Path, start: bytes) -> bool:
    """Tell whether a file is Darknet's settings file, such as ``obj.data``."""
    return path.name.lower() == "obj.data" or (path.suffix.lower() == ".data" and bool(_DARKNET.search(start)))


def read(path: Path, splits: Splits) -> Iterator[Entry | Skipped]:
    """Yield the entries of a YOLO data set, including its background photos, which have no objects.

    ``path`` is the file of class names, Darknet's settings file, a folder of label files, or one label file.
    """
    folder, start = (path, b"") if path.is_dir() else (path.parent, read_start(path))
    darknet = path != folder and is_darknet(path, start)
    is_names_file = path != folder and names_classes(path, start)
    named = endings(_darknet_settings(path).get("names", ""), [folder]) if darknet else []
    names_file = path if is_names_file else next(filter(os.path.isfile, named), None) or find_names(folder)
    if is_name_list(names_file) or names_file in named:
        names = listed_names(names_file)
        source, settings = _lists(names_file, path if darknet else None)
    else:
        source, settings = names_file, load_yaml(names_file)
        names = yaml_names(names_file, settings.get("names"))
    files = chosen_files(folder, source, settings, splits) if path == folder or is_names_file or darknet else [path]
    if not files:
        raise InputError(f"{path}: there are no YOLO .txt files in or below its folder. Give their folder")
    label_files = [file for file in files if not is_photo(file)]
    yield from each_file(label_files, partial(_read_rows, names_file, names, "kpt_shape" in settings))
    # A photo with an empty label file has an entry already, which --images may resolve to another folder.
    already_listed = {file.stem for file in label_files if not os.path.getsize(file)}
    for photo in (file for file in files if is_photo(file) and file.stem not in already_listed):
        found = photo if os.path.isfile(photo) else None
        yield Entry(
            str(photo), photo.name, size=(1, 1), home=label_files[0].parent if label_files else folder, file=found
        )


def _darknet_settings(path: Path) -> dict[str, str]:
    pairs = (line.partition("#")[0].partition("=") for line in read_lines(path))
    return {key.strip(): value.strip() for key, found, value in pairs if found}


def _lists(names_file: Path, source: Path | None) -> tuple[Path, dict[str, Any]]:
    """Return the photo list of each split, after the file that they are attributed to.

    They are the lists that Darknet's settings name, or else those beside ``names_file``.
    """
    beside = sorted(filter(os.path.isfile, names_file.parent.glob("[!.]*")))
    found = [file for file in beside if file.suffix.lower() == ".data" and is_darknet(file, read_start(file))]
    source = source or next(iter(found), None)
    lists = _stated_lists(source) if source else {}
    lists = lists or {file.stem: file for file in beside if file.suffix.lower() == ".txt" and role(file.stem)}
    usable = {name: file for name, file in lists.items() if _lists_photos(file)}
    # A missing training list is kept, so that it is reported instead of another list being read in its place.
    training = {name: file for name, file in lists.items() if usable and role(name) == "train"}
    return source or names_file, {name: os.path.abspath(file) for name, file in (training | usable).items()}


def _stated_lists(source: Path) -> dict[str, Path]:
    """Return the photo lists that Darknet's settings name, by split. The key ``eval`` names a metric, not a split."""
    stated = {key: place for key, place in _darknet_settings(source).items() if role(key) and key != "eval"}
    tried = {key: endings(place, [source.parent]) for key, place in stated.items() if place}
    return {key: next(filter(os.path.isfile, files), files[0]) for key, files in tried.items()}


def _lists_photos(file: Path) -> bool:
    start = read_start(file) if os.path.isfile(file) else b""
    return bool(start.strip()) and not has_rows(start)


def _read_rows(names_file: Path, names: dict[int, str], posed: bool, path: Path) -> Iterator[Entry | Skipped]:
    """Read one photo's label file. ``posed`` says that the data set declares keypoints, which follow each box."""
    entry = Entry.for_label_file(path)
    entry.size = (1, 1)
    for number, line in enumerate(read_lines(path), 1):
        if not (row := line.split()):
            continue
        item = f"{path}, line {number}"
        if not (match := re.fullmatch(r"([0-9]{1,9})(\.0*)?", row[0])):
            yield Skipped(item, f"{row[0][:40]!r} is not a class number")
        elif concept := names.get(int(match[1])):
            coordinates = row[1:5] if posed or _has_keypoints(row) else row[1:]
            yield from add_shape(entry, concept, partial(_outline, coordinates), item)
        else:
            yield Skipped(item, f"{names_file} names no class {row[0]}")
    yield entry


def _has_keypoints(row: list[str]) -> bool:
    """Guess whether a row is a box followed by keypoints, each with x, y and a visibility of 0, 1 or 2.

    A polygon's coordinates may also be exactly 0 or 1, so such values alone are not enough.
    """
    visibilities = [value.rstrip("0").rstrip(".") for value in row[7::3]]
    fits = len(row) > 5 and len(row) % 3 == 2 and set(visibilities) <= {"", "0", "1", "2"}
    return fits and ("2" in visibilities or len(row) % 2 == 0 or len(visibilities) > 4)


def _outline(row: list[str]) -> Outline:
    """Return the points of a box, given as centre and size, or of a polygon. An odd last value is a confidence."""
    values = [float(value) for value in row[: len(row) // 2 * 2]]
    if row and (len(values) < 4 or max(map(abs, values)) > _LARGEST_FRACTION):
        raise ValueError
    if len(values) != 4:
        return zip(values[::2], values[1::2], strict=True)
    x, y, width, height = values
    return [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]
