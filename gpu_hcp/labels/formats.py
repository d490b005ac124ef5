"""Detects the format of a label file or folder by its content, and calls that format's reader."""

import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import (
    coco,
    cvat,
    fiftyone,
    hugging_face,
    image_sets,
    jsonl,
    label_studio,
    labelme_json,
    labelme_xml,
    open_images,
    photo_files,
    photo_folders,
    rows,
    table,
    voc,
    webdataset,
    xmp,
    yolo,
)
from gpu_hcp.labels.documents import without_whitespace
from gpu_hcp.labels.folders import each_file, walk
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.splits import split_of
from gpu_hcp.labels.text import read_start
from gpu_hcp.labels.yolo_names import names_classes
from gpu_hcp.labels.yolo_sets import has_rows
from gpu_hcp.readers.parquet import is_table

Records = Iterable[Entry | Skipped]

_NAMES = (
    "COCO, PASCAL VOC, LabelMe, CVAT, Label Studio, YOLO, Open Images, FiftyOne, CSV, TSV, JSON Lines, Parquet, "
    "WebDataset or XMP"
)
_SUFFIXES = (".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf", b"\x1f\x8b")
_COCO_RECORDS = re.compile(rb'"(images|annotations|categories|licenses)":\[\{')
_SCORES = re.compile(rb'"concept":"[^"]*","score":|concept[,;]score')
_TEXT_BEFORE_JSON = re.compile(rb"(```|//|/\*|#).*?\n\s*[\[{]", re.DOTALL)
# Formats with a file for each photo. The two XML formats count as one, since their files look alike when they have no
# objects.
_XML, _LABELME, _YOLO = "PASCAL VOC or LabelMe XML", "labelme JSON", "YOLO"
_OPEN_IMAGES = "Open Images"


def read_records(path: Path, request: Request) -> tuple[Records, bool]:
    """Return the entries and skipped items of a file or folder, and whether the labels are the photos' keywords."""
    if path.is_dir():
        return _read_folder(path, request)
    if webdataset.is_tar(path.name) and path.is_file():
        return webdataset.read(path, [path], request), False
    if is_table(path.name) and path.is_file():
        from gpu_hcp.labels import parquet

        return parquet.read(path, [path], request), False
    start = read_start(path)
    if not start:
        raise InputError(f"{path} is empty. Give a file with labelled photos")
    if xmp.is_photo(path) or xmp.recognises(start):
        return xmp.read(path), True
    is_plain = table.recognises(start) and not coco.recognises(start) and not rows.has_header(start)
    if yolo.is_darknet(path, start) or names_classes(path, start) or (is_plain and has_rows(start)):
        return yolo.read(path, request.splits), False
    return _read_file(path, request), False


def _read_file(path: Path, request: Request) -> Records:
    """Read a single label file with the reader that recognises it."""
    start = read_start(path)
    if start.startswith(_ARCHIVES):
        raise InputError(f"{path}: an archive or a workbook is not read. Unpack it, or save it as CSV")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") and _TEXT_BEFORE_JSON.match(start):
        raise InputError(f"{path}, line 1: not valid JSON. Remove the comment or the code fence above it")
    if fiftyone.recognises(start):
        return fiftyone.read(path, request)
    if table.recognises(start) and not coco.recognises(start):
        if open_images.recognises(start):
            return open_images.read(path, [path], request)
        if (classes := _stated_classes(path)) or "objects" in rows.header_in(start):
            return jsonl.entries(path, hugging_face.named_rows(table.fields_of(path), classes), request)
    elif jsonl.recognises(start) and (classes := _stated_classes(path)):
        return jsonl.entries(path, hugging_face.named_rows(jsonl.objects(path), classes), request)
    # The order matters: the first reader that recognises the file reads it.
    for reader in (labelme_json, label_studio, jsonl, coco, cvat, labelme_xml, voc, xmp, table):
        if reader.recognises(start):
            return reader.read(path, request) if reader in (jsonl, cvat, table) else reader.read(path)
    raise InputError(f"{path}: not labels in {_NAMES}. Save the labels as one of these")


def _stated_classes(file: Path) -> hugging_face.Classes:
    return hugging_face.classes_near(file) if file.stem == "metadata" else {}


def _read_folder(folder: Path, request: Request) -> tuple[Records, bool]:
    """Find the one set of labels in a folder and read it. The result is as for ``read_records``."""
    files = walk(folder)
    sets = _label_sets(files)
    if len(sets) > 1 and (chosen := _split_files(folder, list(sets), request)):
        return chain.from_iterable(_read_file(file, request) for file in chosen), False
    if len(sets) > 1:
        found = [
            f"{kind} in {label_files[0].parent}" if isinstance(kind, str) else str(kind)
            for kind, label_files in sets.items()
        ]
        more = ", ..." if len(found) > 5 else ""
        raise InputError(f"{folder} holds several sets of labels ({', '.join(found[:5])}{more}). Give one of them")
    if not sets and (tables := [file for file in files if is_table(file.name)]):
        from gpu_hcp.labels import parquet

        # If there is nothing but tables, reading them tells what they lack.
        alone = not any(xmp.is_photo(file) or webdataset.is_tar(file.name) for file in files)
        if tables := parquet.label_tables(tables) or (tables if alone else []):
            return parquet.read(folder, tables, request), False
    if not sets:
        if not any(xmp.is_photo(f) or webdataset.is_tar(f.name) or f.suffix.lower() == ".xmp" for f in files):
            raise InputError(f"{folder} holds no labels in {_NAMES}. Give the labels' file or folder")
        return photo_folders.read(folder, files, request)
    ((kind, label_files),) = sets.items()
    if isinstance(kind, Path):
        records = list(_read_file(kind, request))
        request.splits.choose(folder, [split_of(kind, folder)])
        return records, False
    if kind == _OPEN_IMAGES:
        return open_images.read(folder, label_files, request), False
    if kind == _YOLO:
        return yolo.read(folder, request.splits), False
    # A file beside the label files that is too damaged to be recognised must be reported, not silently ignored.
    label_folders, known = {file.parent for file in label_files}, set(label_files)
    suffix = label_files[0].suffix.lower()
    damaged = (f for f in files if f not in known and f.parent in label_folders and f.suffix.lower() == suffix)
    chosen, unlabelled = image_sets.chosen_files(folder, sorted([*label_files, *damaged]), request.splits)
    return chain(each_file(chosen, _read_per_photo_file), unlabelled), False


def _label_sets(files: list[Path]) -> dict[str | Path, list[Path]]:
    """Return the label files among ``files``, by the set that ``_label_set_of`` says they belong to."""
    sets: dict[str | Path, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in _SUFFIXES and (kind := _label_set_of(file)):
            sets.setdefault(kind, []).append(file)
    whole = [kind for kind in sets if isinstance(kind, Path)]
    # A JSON file with the tags of its photo looks like JSON Lines of one row.
    beside = photo_files.companions(list(filter(xmp.is_photo, files)), files, ".json") if whole else {}
    own = sets.keys() & beside.values() if len(beside) > 1 else set()
    others = [file for file in whole if file in own and not label_studio.recognises(read_start(file))]
    # FiftyOne describes a data set's fields and runs in files beside its samples.
    tops = [file.parent for file in whole if file.name == "samples.json" and fiftyone.has_samples(read_start(file))]
    others += [file for top in tops for file in whole if file.is_relative_to(top) and file.name != "samples.json"]
    return {kind: sets[kind] for kind in sorted(sets.keys() - others, key=str)}


def _split_files(folder: Path, sets: list[str | Path], request: Request) -> list[Path]:
    """Return the files of the chosen splits if every set is one file for a split of its own, and otherwise nothing."""
    files = [file for file in sets if isinstance(file, Path)]
    if len(files) < len(sets):
        return []
    # COCO's captions and keypoints are about the same photos as its instances.
    files = [file for file in files if file.name.startswith("instances_")] or files
    if all(file.stem == "metadata" for file in files):  # imagefolder may have one in every folder.
        chosen = request.splits.choose(folder, (split_of(file, folder) for file in files))
        return [file for file in files if split_of(file, folder) in chosen]
    by_split = {split_of(file, folder): file for file in files}
    if len(by_split) < len(files) or "" in by_split:
        return []
    return [by_split[name] for name in request.splits.choose(folder, by_split)]


def _read_per_photo_file(path: Path) -> Records:
    """Read a label file that describes a single photo."""
    start = read_start(path)
    for reader in (labelme_json, labelme_xml, voc):
        if reader.recognises(start):
            return reader.read(path)
    raise InputError(f"{path}: {'not a label file like those beside it' if start else 'the file is empty'}")


def _label_set_of(file: Path) -> str | Path | None:
    """Return what identifies the set of labels that a file belongs to, or None if it holds no labels.

    That is the format's name if the format has a file for each photo, and the file itself if it labels many photos.
    """
    try:
        start = read_start(file)
    except InputError:
        return None
    if photo_files.is_takeout(start):
        return None
    if fiftyone.recognises(start):
        return file
    if labelme_json.recognises(start):
        return _LABELME
    if voc.recognises(start):
        return _XML
    if _SCORES.search(without_whitespace(start)):
        return None  # These are predictions that were saved among the photos.
    if file.suffix.lower() == ".txt":
        return _YOLO if has_rows(start) else None
    if label_studio.recognises(start):
        return file
    if file.name == "notes.json" and b'"images"' not in start and b'"categories"' in start:
        return None  # Label Studio repeats YOLO's classes there.
    if coco.recognises(start):
        return file if _COCO_RECORDS.search(without_whitespace(start)) or jsonl.has_tags(start) else None
    if open_images.recognises(start):
        return _OPEN_IMAGES
    if open_images.is_other_table(start):
        return None
    return file if cvat.recognises(start) or (table.recognises(start) and rows.has_header(start)) else None
