"""Tells which format a label file or folder is in, by content, and hands it to that format's reader."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.io.labels import coco, cvat, jsonl, labelme_json, labelme_xml, rows, table, voc, xmp, yolo
from gpu_hcp.io.labels.documents import squeezed
from gpu_hcp.io.labels.folders import each_file, walk
from gpu_hcp.io.labels.records import Entry, Skipped
from gpu_hcp.io.labels.text import read_start

Records = Iterator[Entry | Skipped]

# Each has recognises(first bytes) and read(path). The first match reads.
_READERS = (labelme_json, jsonl, coco, cvat, labelme_xml, voc, xmp, table)
_NAMES = "COCO, PASCAL VOC, LabelMe, CVAT, YOLO, CSV, TSV, JSON Lines or XMP"
_SUFFIXES = (".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf", b"\x1f\x8b")
_COCO_RECORDS = re.compile(rb'"(images|annotations|categories|licenses)":\[\{')
_SCORES = re.compile(rb'"concept":"[^"]*","score":|concept[,;]score')
# Formats with a file for each photo. The two kinds of XML count as one, as their emptiest files are alike.
_XML, _LABELME, _YOLO = "PASCAL VOC or LabelMe XML", "labelme JSON", "YOLO"


def read_records(path: Path, split: str) -> tuple[Records, bool]:
    """The entries and what was skipped, and whether they are keywords from XMP."""
    if path.is_dir():
        return _read_folder(path, split)
    start = read_start(path)
    if not start:
        raise InputError(f"{path} is empty. Give a file with labelled photos")
    if xmp.is_photo(path) or xmp.recognises(start):
        return xmp.read(path), True
    if path.name.lower() == "obj.data":
        return yolo.read(path.parent, split), False
    is_plain = table.recognises(start) and not coco.recognises(start) and not rows.has_header(start)
    if yolo.names_classes(path, start) or (is_plain and yolo.has_rows(start)):
        return yolo.read(path, split), False
    return _read_file(path), False


def _read_file(path: Path) -> Records:
    start = read_start(path)
    if start.startswith(_ARCHIVES):
        raise InputError(f"{path}: an archive or a workbook is not read. Unpack it, or save it as CSV")
    for reader in _READERS:
        if reader.recognises(start):
            return reader.read(path)
    raise InputError(f"{path}: not labels in {_NAMES}. Save the labels as one of these")


def _read_folder(folder: Path, split: str) -> tuple[Records, bool]:
    files = walk(folder)
    sets: dict[str | Path, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in _SUFFIXES and (kind := _kind(file)):
            sets.setdefault(kind, []).append(file)
    if len(sets) > 1:
        found = [f"{kind} in {own[0].parent}" if isinstance(kind, str) else str(kind) for kind, own in sets.items()]
        more = ", ..." if len(found) > 5 else ""
        raise InputError(f"{folder} holds several sets of labels ({', '.join(found[:5])}{more}). Give one of them")
    if not sets:
        if not any(xmp.is_photo(file) or file.suffix.lower() == ".xmp" for file in files):
            raise InputError(f"{folder} holds no labels in {_NAMES}. Give the labels' file or folder")
        return xmp.read_files(files), True
    ((kind, own),) = sets.items()
    if isinstance(kind, Path):
        return _read_file(kind), False
    if kind == _YOLO:
        return yolo.read(folder, split), False
    # A neighbour that is too damaged to be recognised is to be named, not passed over.
    homes, known = {file.parent for file in own}, set(own)
    suffix = own[0].suffix.lower()
    damaged = (f for f in files if f not in known and f.parent in homes and f.suffix.lower() == suffix)
    return each_file(sorted([*own, *damaged]), _read_own_file), False


def _read_own_file(path: Path) -> Records:
    start = read_start(path)
    for reader in (labelme_json, labelme_xml, voc):
        if reader.recognises(start):
            return reader.read(path)
    raise InputError(f"{path}: {'not a label file like those beside it' if start else 'the file is empty'}")


def _kind(file: Path) -> str | Path | None:
    """The name of a format with a file for each photo; the file itself if it labels a whole set."""
    try:
        start = read_start(file)
    except InputError:
        return None
    if labelme_json.recognises(start):
        return _LABELME
    if voc.recognises(start):
        return _XML
    if _SCORES.search(squeezed(start)):
        return None  # Predictions that were saved among the photos.
    if file.suffix.lower() == ".txt":
        return _YOLO if yolo.has_rows(start) else None
    if coco.recognises(start):
        return file if _COCO_RECORDS.search(squeezed(start)) or jsonl.has_tags(start) else None
    return file if cvat.recognises(start) or (table.recognises(start) and rows.has_header(start)) else None
