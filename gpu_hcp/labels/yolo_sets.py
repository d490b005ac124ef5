"""Finds the rows and the backgrounds of a YOLO set's splits."""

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
    return bool(_ROW.search(start))


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in PHOTO_EXTENSIONS


def chosen_files(folder: Path, source: Path, settings: dict[str, Any], splits: Splits) -> list[Path]:
    """Files of rows, and photos that have none. ``source`` is the file whose ``settings`` place the splits."""
    stated = {name: places for name, places in settings.items() if places and role(name)}
    whole = Path(os.path.abspath(folder))
    if stated and whole not in Path(os.path.abspath(source)).parents:
        # Only a part of the set was given, which may still hold several splits.
        parts = {name: _split_files(source, settings, name) for name in stated}
        parts = {name: own for name, own in parts.items() if any(_rows_in(whole, file) for file in own)}
        if len(parts) > 1:
            files = (file for name in splits.choose(folder, parts) for file in parts[name])
            return list(dict.fromkeys(file for file in files if is_photo(file) or _rows_in(whole, file)))
    elif stated:
        files_of = {name: _split_files(source, settings, name) for name in splits.choose(source, stated)}
        if lacking := [name for name, own in files_of.items() if all(map(is_photo, own))]:
            raise InputError(
                f'{source}: found no labels for its "{lacking[0]}" photos. '
                "Correct that path, or give the labels' folder"
            )
        return list(dict.fromkeys(file for own in files_of.values() for file in own))
    rows = splits.files(folder, row_files(folder))
    homes = dict.fromkeys(file.parent for file in rows)
    return rows + _backgrounds([photo for home in homes for photo in _photos_beside(home)])


def row_files(folder: Path) -> list[Path]:
    """Every text file, also an empty or malformed one, in the folders where some file has rows."""
    texts = [f for f in walk(folder) if f.suffix.lower() == ".txt" and not _OTHER_TEXT.fullmatch(f.name)]
    homes: set[Path] = set()
    for file in texts:
        if file.parent not in homes and has_rows(read_start(file)):
            homes.add(file.parent)
    return [file for file in texts if file.parent in homes]


def endings(name: str, bases: list[Path]) -> list[Path]:
    """Paths often start on the machine that wrote them, so ever shorter endings are to be tried."""
    parts = Path(name.replace("\\", "/")).parts
    return [base.joinpath(*parts[cut:]) for cut in range(len(parts) or 1) for base in bases]


def _rows_in(folder: Path, file: Path) -> bool:
    return not is_photo(file) and os.path.abspath(file).startswith(os.path.join(folder, ""))


def _split_files(source: Path, settings: dict[str, Any], split: str) -> list[Path]:
    places, base = settings[split], settings.get("path")
    bases = [source.parent / base, source.parent] if isinstance(base, str) else [source.parent]
    files: list[Path] = []
    for place in places if isinstance(places, list) else [places]:
        if not isinstance(place, str):
            raise InputError(f'{source}: "{split}" must name folders or lists of photos. Correct it')
        found = (_listed(at, source.parent) if os.path.isfile(at) else _below(at) for at in endings(place, bases))
        files += next(filter(None, found), [])
    return files


def _below(photos: Path) -> list[Path]:
    folders = (_swapped(photos, "images", "labels"), photos)
    rows = next((row_files(folder) for folder in folders if os.path.isdir(folder)), [])
    found = list(filter(is_photo, walk(photos))) if rows and os.path.isdir(photos) else []
    return rows + _backgrounds(found)


def _listed(listing: Path, root: Path) -> list[Path]:
    names = [name for line in read_lines(listing) if (name := line.strip().replace("\\", "/"))]
    bases = list(dict.fromkeys([listing.parent, root]))
    files, lost = [], []
    for name in names:
        photo = next(filter(os.path.isfile, endings(name, bases)), None)
        if photo and (own := _own_rows(photo)):
            files.append(own)
        else:
            lost.append((name, photo))
    # Rows that lie elsewhere are known by name alone, so a namesake of a background must not claim them.
    others = [file for file in row_files(root) if not _has_photo(file)] if lost else []
    wanted = [os.path.splitext(_swapped(Path(name), "images", "labels"))[0] + ".txt" for name, _ in lost]
    for (name, photo), row in zip(lost, best_matches(wanted, list(map(str, others))), strict=True):
        if row is not None:
            files.append(others[row])
        elif photo or is_photo(Path(name)):
            files.append(photo or listing.parent / name)
    return files


def _own_rows(photo: Path) -> Path | None:
    folders = (_swapped(photo.parent, "images", "labels"), photo.parent)
    files = (folder / (photo.stem + suffix) for folder in folders for suffix in (".txt", ".TXT"))
    return next(filter(os.path.isfile, files), None)


def _has_photo(rows: Path) -> bool:
    folders = (_swapped(rows.parent, "labels", "images"), rows.parent)
    return any(os.path.isfile(folder / (rows.stem + end)) for folder in folders for end in (".jpg", ".png", ".jpeg"))


def _backgrounds(photos: list[Path]) -> list[Path]:
    """An empty file says the same as none."""
    return [photo for photo in photos if not (own := _own_rows(photo)) or not os.path.getsize(own)]


def _photos_beside(rows: Path) -> list[Path]:
    folder = _swapped(Path(os.path.abspath(rows)), "labels", "images")
    files = sorted((folder if os.path.isdir(folder) and folder != Path(os.path.abspath(rows)) else rows).glob("*"))
    return [file for file in files if is_photo(file) and not is_hidden(file.name)]


def _swapped(path: Path, old: str, new: str) -> Path:
    """YOLO keeps the rows for ``images/...`` in ``labels/...``."""
    before, found, after = f"/{path}/".rpartition(f"/{old}/")
    return Path(f"{before}/{new}/{after}"[1:]) if found else path
