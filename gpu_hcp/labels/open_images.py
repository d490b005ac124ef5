"""Reads the image-level labels and boxes of Open Images V4 to V7. ``class_codes`` names their classes."""

import logging
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels.class_codes import MID
from gpu_hcp.labels.locator import USUAL_FOLDERS, photos_by_name
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.rows import header_in, heading, stream_table
from gpu_hcp.labels.shapes import add_shape
from gpu_hcp.labels.splits import role, split_in, split_of
from gpu_hcp.labels.text import read_start

_CORNERS = (("xmin", "ymin"), ("xmax", "ymax"))
_PRESENT = 0.5  # Verified labels are 0 or 1, and a machine's lie in between.


def recognises(start: bytes) -> bool:
    """Tell whether a file is a table of Open Images' labels, boxes or masks."""
    header = header_in(start)
    has_codes = "xmin" in header or {"source", "confidence"} <= set(header) or MID.search(start.decode(errors="ignore"))
    return "imageid" in header and header.count("labelname") == 1 and bool(has_codes)


def is_other_table(start: bytes) -> bool:
    """Tell whether a file is one of Open Images' other tables: photos' addresses, points, relationships or classes."""
    header = header_in(start)
    if "imageid" in header:
        return "originalurl" in header or "estimatedyesno" in header or header.count("labelname") > 1
    return bool(re.match(rb'(\xef\xbb\xbf)?(LabelName,DisplayName\s+)?"?/[mg]/\w+"?,', start))


def read(path: Path, files: list[Path], request: Request) -> Iterator[Entry | Skipped]:
    """Yield an entry for each photo that is at hand. ``path`` is the only one of ``files``, or a folder above them."""
    splits = {file: split_of(file, path if path.is_dir() else file.parent) for file in files}
    for split in request.splits.choose(path, splits.values()) if path.is_dir() else splits.values():
        tables = [file for file in files if splits[file] == split]
        tables = [file for file in tables if not _is_by_machine(file)] or tables
        photos = _photos(tables[0], split, request.images) if request.photos else {}
        entries: dict[str, Entry] = {}
        absent: set[str] = set()
        for table in tables:
            yield from _read_table(table, photos, entries, absent)
        if absent and not entries:
            raise InputError(
                f"{tables[0]} labels {len(absent):,} photos, which are missing. Give --images their folder"
            )
        if absent:  # Few people download all of the photos, but the tables always come whole.
            logging.getLogger("gpu_hcp").warning(
                "gpu-hcp: %s labels %d photos, of which %d are at hand and are read",
                *(tables[0].name, len(absent) + len(entries), len(entries)),
            )
        for entry in entries.values():
            entry.subset = split
            yield entry


def _is_by_machine(file: Path) -> bool:
    sources = re.findall(rb"\b(machine|verification)\b", read_start(file))
    return set(sources) == {b"machine"}


def _photos(table: Path, split: str, images: Path | None) -> dict[str, Path]:
    """Return the photos of a split by their ids, from the usual folders around a table or in ``images``."""
    home = Path(os.path.abspath(table)).parent
    wanted = role(split or split_in(home.parts[-2:]))
    found: dict[str, Path] = {}
    for base in [images] if images else [home, home.parent]:
        tops = [top for top in (base / name for name in ("", *USUAL_FOLDERS, "data")) if os.path.isdir(top)]
        # The training photos come in the archives train_0 to train_f.
        own = [f for top in tops for f in sorted(top.glob("*/")) if wanted and role(f.name.split("_")[0]) == wanted]
        inner = [folder / name for folder in own for name in ("", *USUAL_FOLDERS, "data")]
        for folder in [*inner, *tops]:
            found = {name: folder / file for name, file in photos_by_name(str(folder)).items()} | found
    return found


def _read_table(table: Path, photos: dict[str, Path], entries: dict[str, Entry], absent: set[str]) -> Iterator[Skipped]:
    """Add a table's rows to ``entries``. If there are ``photos``, the ids of all others are added to ``absent``."""
    _, header, rows = stream_table(table)
    names = list(map(heading, header))
    if "imageid" not in names or "labelname" not in names:
        raise InputError(f"{table}: malformed header. It needs the columns ImageID and LabelName")
    column = names.index("imageid")
    denied = set()
    for line, cells in rows:
        key = cells[column].strip() if column < len(cells) else ""
        if photos and key and key not in photos:
            absent.add(key)
            continue
        item, row = f"{table}, line {line}", dict(zip(names, map(str.strip, cells), strict=False))
        try:
            confidence = _number(row.get("confidence") or "1")
            if not key or len(row) < len(set(names)) or not (concept := name_at(row["labelname"], item)):
                raise ValueError
        except ValueError:
            yield Skipped(item, "a row needs a cell under each heading, and a number as its Confidence")
            continue
        entry = entries.get(key) or entries.setdefault(key, Entry(item, key, size=(1, 1), file=photos.get(key)))
        if confidence < _PRESENT:
            if row.get("source") != "machine":
                denied.add((key, concept))
        elif "xmin" in row and row.get("isgroupof") != "1":  # A group's box is not an example of one object.
            yield from add_shape(entry, concept, partial(_outline, row), item)
        else:
            entry.concepts.append(concept)
    for key, concept in denied:
        if concept in entries[key].concepts and all(box.concept != concept for box in entries[key].boxes):
            entries[key].concepts = [other for other in entries[key].concepts if other != concept]


def _outline(row: dict[str, str]) -> list[tuple[float, float]]:
    return [(_number(row[x]), _number(row[y])) for x, y in _CORNERS]


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))
