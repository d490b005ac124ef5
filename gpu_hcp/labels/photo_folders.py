"""Decides what labels a folder with no label file has: tag files, keywords, shards, or the names of its folders."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gpu_hcp.core.errors import InputError
from gpu_hcp.labels import class_folders, photo_files, unread, webdataset, xmp
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.request import Request
from gpu_hcp.labels.splits import split_in

_DATED = re.compile(r"(?<!\d)(19|20)\d\d(\d{4})?(?!\d)|^\d{3}[A-Z_]{5}$|^DCIM$")
_RECURRING = 5  # photos


def read(folder: Path, files: list[Path], request: Request) -> tuple[Iterable[Entry | Skipped], bool]:
    """Return the entries and skipped items of the photos in ``files``, and whether the labels are their keywords."""
    photos, shards = list(filter(xmp.is_photo, files)), [file for file in files if webdataset.is_tar(file.name)]
    keywords = list(xmp.read_files(files))
    tagged = [record for record in keywords if isinstance(record, Entry) and record.concepts]
    if tagged and 2 * len(tagged) >= len(photos):
        return keywords, True
    sorted_by_concept = not tagged or _folders_outrank(folder, photos, files, tagged)
    try:
        if records := photo_files.read(folder, photos, files, request):
            return records, False
    except InputError:
        if sorted_by_concept:  # In a personal library, text files beside photos are notes.
            raise
    if not sorted_by_concept:
        if all(photo.parent != folder for photo in photos):
            _warn(
                f"{len(tagged)} of the {len(photos)} photos in {folder} have keywords, which are read as the labels. "
                "To read its folders as the concepts instead, move them into a folder named train"
            )
        return keywords, True
    classes = class_folders.read(folder, photos, request.splits)
    if shards and not classes:
        return webdataset.read(folder, shards, request), False
    if photos:
        unread.check_none(folder, [r.file for r in classes if isinstance(r, Entry) and r.file] or photos, files)
    if tagged:
        _warn(
            f"the folders in {folder} are read as the concepts, as only {len(tagged)} of its {len(photos)} photos "
            "have keywords. To read those instead, give the table that `exiftool -csv -r -Subject -Keywords` writes"
        )
    return (classes, False) if classes else (keywords, True)


def _folders_outrank(folder: Path, photos: list[Path], files: list[Path], tagged: list[Entry]) -> bool:
    """Tell whether the folders are the labels, although some photos have keywords, as photos from the web often do.

    A personal library is never sorted into splits. It has sidecars, nested or dated albums, or keywords that recur.
    """
    places = [home.relative_to(folder).parts for home in {photo.parent for photo in photos}]
    if all(len(parts) > 1 and split_in(parts) for parts in places):
        return class_folders.fits(folder, photos)
    uses = Counter(concept for entry in tagged for concept in entry.concepts)
    recur = 2 * sum(count for count in uses.values() if count >= _RECURRING) > uses.total()
    return (
        len({parts[:-1] for parts in places}) == 1
        and all(parts and not _DATED.search(parts[-1]) for parts in places)
        and not any(file.suffix.lower() == ".xmp" for file in files)
        and not (recur and 10 * len(tagged) >= len(photos))
        and class_folders.fits(folder, photos)
    )


def _warn(message: str) -> None:
    logging.getLogger("gpu_hcp").warning("gpu-hcp: %s", message)
