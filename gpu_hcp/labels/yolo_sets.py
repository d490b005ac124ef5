"""Finds the label files of a YOLO data set's splits, and its background photos, which have no objects."""

import os
import re
from pathlib import Path
from typing import Any

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.folders import walk
from gpu_hcp.labels.matching import best_matches
from gpu_hcp.labels.splits import Splits, role
from gpu_hcp.labels.text import read_lines, read_start
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS, is_hidden

_ROW = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*\d+(?:\.0*)?(?:[ \t]+[-+.\d][-+.\deE]*){4}", re.MULTILINE)
_OTHER_TEXT = re.compile(
    r"(classes|labels|(train|val|valid|test|trainval)\d{0,4}|readme.*|licen[sc]e|notes)\.txt", re.IGNORECASE
)


def has_rows(start: bytes) -> bool:
    """Tell whether the start of a file has a YOLO row: a class number and at least four coordinates."""
    return bool(_ROW.search(start))


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_EXTENSIONS


def chosen_files(folder: Path, source: Path, settings: dict[str, Any], splits: Splits) -> list[Path]:
    """Return the label files and background photos of the chosen splits.

    ``settings`` give the location of each split, and were read from the file ``source``.
    """
    stated = {name: places for name, places in settings.items() if places and role(name)}
    absolute = Path(os.path.abspath(folder))
    if stated and absolute not in Path(os.path.abspath(source)).parents:
        # Only a part of the set was given, which may still hold several splits.
        parts = {name: _split_files(source, settings, name) for name in stated}
        parts = {
            name: split_files
            for name, split_files in parts.items()
            if any(_is_label_file_in(absolute, file) for file in split_files)
        }
        if len(parts) > 1:
            files = (file for name in splits.choose(folder, parts) for file in parts[name])
            return list(dict.fromkeys(file for file in files if is_photo(file) or _is_label_file_in(absolute, file)))
    elif stated:
        files_of = {name: _split_files(source, settings, name) for name in splits.choose(source, stated)}
        if lacking := [name for name, split_files in files_of.items() if all(map(is_photo, split_files))]:
            raise InputError(
                f'{source}: found no labels for its "{lacking[0]}" photos. '
                "Correct that path, or give the labels' folder"
            )
        return list(dict.fromkeys(file for split_files in files_of.values() for file in split_files))
    label_files = splits.files(folder, row_files(folder))
    homes = dict.fromkeys(file.parent for file in label_files)
    return label_files + _backgrounds([photo for home in homes for photo in _photos_beside(home)])


def row_files(folder: Path) -> list[Path]:
    """Return every text file, even an empty or malformed one, in the folders where some file has YOLO rows."""
    texts = [f for f in walk(folder) if f.suffix.lower() == ".txt" and not _OTHER_TEXT.fullmatch(f.name)]
    homes: set[Path] = set()
    for file in texts:
        if file.parent not in homes and has_rows(read_start(file)):
            homes.add(file.parent)
    return [file for file in texts if file.parent in homes]


def endings(name: str, bases: list[Path]) -> list[Path]:
    """Return ever shorter suffixes of a path under each of ``bases``, as it may come from another machine."""
    parts = Path(name.replace("\\", "/")).parts
    return [base.joinpath(*parts[cut:]) for cut in range(len(parts) or 1) for base in bases]


def _is_label_file_in(folder: Path, file: Path) -> bool:
    return not is_photo(file) and os.path.abspath(file).startswith(os.path.join(folder, ""))


def _split_files(source: Path, settings: dict[str, Any], split: str) -> list[Path]:
    """Return the label files and background photos of one split."""
    places, base = settings[split], settings.get("path")
    bases = [source.parent / base, source.parent] if isinstance(base, str) else [source.parent]
    files: list[Path] = []
    for place in places if isinstance(places, list) else [places]:
        if not isinstance(place, str):
            raise InputError(f'{source}: "{split}" must name folders or lists of photos. Correct it')
        found = (
            _files_of_list(path, source.parent) if os.path.isfile(path) else _files_of_folder(path)
            for path in endings(place, bases)
        )
        files += next(filter(None, found), [])
    return files


def _files_of_folder(photos: Path) -> list[Path]:
    """Return the label files and background photos for a folder of photos."""
    folders = (_swapped(photos, "images", "labels"), photos)
    rows = next((row_files(folder) for folder in folders if os.path.isdir(folder)), [])
    found = list(filter(is_photo, walk(photos))) if rows and os.path.isdir(photos) else []
    return rows + _backgrounds(found)


def _files_of_list(listing: Path, root: Path) -> list[Path]:
    """Return the label file of each photo in a list, or the photo itself if it has none."""
    names = [name for line in read_lines(listing) if (name := line.strip().replace("\\", "/"))]
    bases = list(dict.fromkeys([listing.parent, root]))
    files, unmatched = [], []
    for name in names:
        photo = next(filter(os.path.isfile, endings(name, bases)), None)
        if photo and (label_file := _label_file_of(photo)):
            files.append(label_file)
        else:
            unmatched.append((name, photo))
    # Label files that lie elsewhere are matched by name alone. Those that have a photo of their own are excluded, so
    # that a background photo of the same name cannot claim them.
    others = [file for file in row_files(root) if not _has_photo(file)] if unmatched else []
    wanted = [os.path.splitext(_swapped(Path(name), "images", "labels"))[0] + ".txt" for name, _ in unmatched]
    for (name, photo), row in zip(unmatched, best_matches(wanted, list(map(str, others))), strict=True):
        if row is not None:
            files.append(others[row])
        elif photo or is_photo(Path(name)):
            files.append(photo or listing.parent / name)
    return files


def _label_file_of(photo: Path) -> Path | None:
    folders = (_swapped(photo.parent, "images", "labels"), photo.parent)
    files = (folder / (photo.stem + suffix) for folder in folders for suffix in (".txt", ".TXT"))
    return next(filter(os.path.isfile, files), None)


def _has_photo(label_file: Path) -> bool:
    folders = (_swapped(label_file.parent, "labels", "images"), label_file.parent)
    return any(
        os.path.isfile(folder / (label_file.stem + end)) for folder in folders for end in (".jpg", ".png", ".jpeg")
    )


def _backgrounds(photos: list[Path]) -> list[Path]:
    """Return the photos whose label file is missing or empty."""
    return [photo for photo in photos if not (label_file := _label_file_of(photo)) or not os.path.getsize(label_file)]


def _photos_beside(label_folder: Path) -> list[Path]:
    """Return the photos for a folder of label files: those in its ``images`` counterpart, or else in itself."""
    folder = _swapped(Path(os.path.abspath(label_folder)), "labels", "images")
    files = sorted(
        (folder if os.path.isdir(folder) and folder != Path(os.path.abspath(label_folder)) else label_folder).glob("*")
    )
    return [file for file in files if is_photo(file) and not is_hidden(file.name)]


def _swapped(path: Path, old: str, new: str) -> Path:
    """Replace the last folder called ``old`` with ``new``. YOLO keeps the labels of ``images/`` in ``labels/``."""
    before, found, after = f"/{path}/".rpartition(f"/{old}/")
    return Path(f"{before}/{new}/{after}"[1:]) if found else path
