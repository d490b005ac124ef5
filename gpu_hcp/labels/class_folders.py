"""Reads labels from a folder for each concept. Folders for the splits may lie above or below those."""

from itertools import groupby
from pathlib import Path

from gpu_hcp.labels.locator import USUAL_FOLDERS
from gpu_hcp.labels.naming import name_at
from gpu_hcp.labels.records import Entry, Skipped
from gpu_hcp.labels.splits import Splits, role, split_in

# Where CVAT, Datumaro, FiftyOne and Roboflow put photos that nobody labelled.
_UNLABELLED = ("no_label", "_unlabeled", "unlabeled", "unlabelled")


def read(folder: Path, photos: list[Path], splits: Splits) -> list[Entry | Skipped]:
    """Label each photo by its folder. The result is empty unless the photos lie in two or more concept folders."""
    folder_parts = {
        parent: parent.relative_to(folder).parts for parent in dict.fromkeys(photo.parent for photo in photos)
    }
    places = {parent: _split_and_folders(parts) for parent, parts in folder_parts.items()}
    if any(split for split, _ in places.values()):
        # Beside split folders, a test/ with no subfolders holds unlabelled photos and is not a concept.
        places = {parent: place for parent, place in places.items() if place[0] or not split_in(place[1])}
    # Descend past any folder that holds all of the photos.
    while len({parts[0] for _, parts in places.values() if parts}) == 1:
        places = {parent: (split, parts[1:]) for parent, (split, parts) in places.items()}
    names = {parts[0] for _, parts in places.values() if parts}
    if all(role(name) or name in USUAL_FOLDERS for name in names):
        return []
    records: list[tuple[str, Entry | Skipped]] = []
    for photo in (photo for photo in photos if photo.parent in places):
        split, parts = places[photo.parent]
        if not parts or not (concept := name_at(parts[0], photo.parent)):
            records.append((split, Skipped(str(photo), "it lies in no concept's folder")))
        elif concept not in _UNLABELLED:
            records.append((split, Entry(str(photo), photo.name, [concept], file=photo)))
    return list(splits.among(folder, records))


def fits(folder: Path, photos: list[Path]) -> bool:
    """Tell whether the photos lie in two or more concept folders. Unlike ``read``, this chooses no split."""
    return bool(read(folder, photos, Splits(chosen=[])))


def _split_and_folders(parts: tuple[str, ...]) -> tuple[str, list[str]]:
    """Return the split that a path's folders name, and the other folders. A lone ``train`` is the vehicle."""
    # An archive that is unpacked into a folder of its own name doubles that name.
    names = [name for name, _ in groupby(parts)] if len(parts) > 2 else list(parts)
    split = split_in(names) if len(names) > 1 else ""
    if split:
        names.remove(split)
    return split, names
