"""Finds the photos that label files name."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from gpu_hcp.labels.members import photos_in
from gpu_hcp.labels.mixed_names import completed
from gpu_hcp.labels.spellings import as_uploaded
from gpu_hcp.readers.containers import SEPARATOR, split_member_path
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS

USUAL_FOLDERS = ("images", "Images", "JPEGImages")
_SAMPLE = 200
_LEVELS_UP = 3

Names = tuple[str, ...]  # The names that one photo may have, the likeliest first.
Found = tuple[Path, list[Path | None]]  # The folder that was searched, and the file of each photo.


@dataclass(frozen=True, slots=True)
class Locator:
    """A rule that maps photo names to files.

    One rule serves a whole file or folder of labels, so that a missing photo is never replaced by another of the same
    name from elsewhere.
    """

    folder: Path
    dropped: int  # How many leading folders to drop from each name, as they belong to the machine that wrote it.
    listing: Callable[[str], dict[str, str]]  # Returns a folder's photos by their normalised names.
    members: Callable[[str], set[str]]  # Returns the names of the photos in a tar shard.

    def find(self, names: Names) -> Path | None:
        """Return the file or tar member for the first of ``names`` that exists, or None."""
        for name in names:
            relative = "/".join(_parts(name)[self.dropped :])
            # macOS and other systems normalise accented letters differently.
            spellings = [relative, *(unicodedata.normalize(form, relative) for form in ("NFC", "NFD"))]
            for spelling in dict.fromkeys(spellings if self.dropped else [name, *spellings]):
                if os.path.isfile(path := os.path.join(self.folder, spelling)):
                    return Path(path)
                parts = split_member_path(path)
                if parts and (member := parts[1].removeprefix("./")) in self.members(parts[0]):
                    return Path(parts[0] + SEPARATOR + member)
                folder, last = os.path.split(path)
                if found := self.listing(folder).get(_normalised(last)):
                    return Path(folder, found)
        return None


class Search:
    """Chooses the locator that finds the most photos.

    ``images`` is the folder that the user gave, if any. ``uploaded`` says that Label Studio has sanitised the names.
    """

    def __init__(self, images: Path | None, uploaded: bool = False) -> None:
        self._images = images
        self._listing = cache(_uploaded_listing if uploaded else photos_by_name)
        self._members = cache(photos_in)

    def for_file(self, labels: Path, photos: Sequence[Names], subset: str = "") -> Found:
        """Find the photos of a file that labels many. ``subset`` is the split that their rows state."""
        # Only leading folders that all names share can be dropped, or a/1.jpg and b/1.jpg would become the same photo.
        levels = zip(*(_parts(names[0])[:-1] for names in photos), strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        drops = list(range(len(shared) + 1))
        if self._images is not None and shared and shared[0] == "":
            drops.append(drops.pop(0))  # The folder that the user gave takes precedence over absolute names.
        # The photos of train.csv may be in train/, and those of instances_val2017.json in val2017/.
        splits = [
            labels.stem,
            labels.stem.rpartition("_")[2],
            labels.stem.partition("_")[2],
            labels.stem.partition("_")[0],
        ]
        splits = list(filter(None, [subset, *splits]))
        inner = [*splits, *(f"{usual}/{split}" for usual in USUAL_FOLDERS for split in splits)]
        # FiftyOne's folder is data/.
        fallbacks = ["data", *(f"{split}/{usual}" for split in splits for usual in (*USUAL_FOLDERS, "data"))]
        bases = [self._images] if self._images else [labels.parent, Path(os.path.realpath(labels.parent)).parent]
        folders = [base / name for base in bases for name in ["", *inner, *USUAL_FOLDERS]]
        # Photos in two splits may have the same names, so the split's own folder is tried first.
        split_folders = [base / usual / subset for base in bases[:1] for usual in (*USUAL_FOLDERS, "") if subset]
        folders = [*split_folders, *folders, *(base / name for base in bases for name in fallbacks)]
        rule = self._best(folders, drops, photos)
        return rule.folder, completed(
            [tuple(part for part in _parts(names[0]) if part not in (".", "..")) or ("",) for names in photos],
            list(map(rule.find, photos)),
            [folder for folder in dict.fromkeys([rule.folder, *folders]) if os.path.isdir(folder)],
            lambda folder, name: Locator(folder, 0, self._listing, self._members).find((name,)),
        )

    def for_folder(self, home: Path, photos: Sequence[Names]) -> Found:
        """Find the photos of the folder ``home``, which has a label file for each."""
        absolute = Path(os.path.abspath(home))
        # Annotations/trip goes with Images/trip, labels/val with images/val, and val/labels with val/images.
        above = [(parent, absolute.relative_to(parent).parts) for parent in absolute.parents[:_LEVELS_UP]]
        if self._images:
            below = [parts[:-1] for _, parts in above[1:]]
            endings = [*(parts for _, parts in reversed(above)), (), *below]
            folders = [self._images.joinpath(usual, *end) for end in endings for usual in ("", *USUAL_FOLDERS)]
            folders += [self._images.joinpath(*parts, usual) for parts in below for usual in USUAL_FOLDERS]
        else:
            folders = [home, *(home / usual for usual in USUAL_FOLDERS)]
            folders += [top.joinpath(usual, *parts[1:]) for top, parts in above for usual in USUAL_FOLDERS]
            folders += [top / usual for top, _ in above[:2] for usual in (*USUAL_FOLDERS, "", "data")]
        rule = self._best(folders, [0], photos)
        return rule.folder, list(map(rule.find, photos))

    def _best(self, folders: list[Path], drops: list[int], photos: Sequence[Names]) -> Locator:
        """Return the locator that finds the most photos in a sample. In a tie, the first one tried wins."""
        folders = [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]
        sample = photos[:: max(1, len(photos) // _SAMPLE)]
        rules = [Locator(folder, dropped, self._listing, self._members) for dropped in drops for folder in folders]
        best, best_count = rules[0], 0
        for rule in rules:
            if (
                best_count < len(sample)
                and (count := sum(rule.find(names) is not None for names in sample)) > best_count
            ):
                best, best_count = rule, count
        return best


def _parts(name: str) -> list[str]:
    return name.strip().replace("\\", "/").split("/")


def _normalised(name: str) -> str:
    """Return a file name in Unicode NFC, with a photo's extension in lower case."""
    stem, extension = os.path.splitext(unicodedata.normalize("NFC", name))
    return stem + (extension.lower() if extension.lower() in PHOTO_EXTENSIONS else extension)


def _uploaded_listing(folder: str) -> dict[str, str]:
    """Return ``photos_by_name``, with each photo also under the name that Label Studio would give its upload."""
    listing = photos_by_name(folder)
    return {as_uploaded(name): file for name, file in listing.items()} | listing


def photos_by_name(folder: str) -> dict[str, str]:
    """Map normalised names to the file names of a folder's photos. Each is listed with and without its extension."""
    try:
        with os.scandir(folder) as entries:
            names = [e.name for e in entries if e.name.lower().endswith(PHOTO_EXTENSIONS) and e.is_file()]
    except (OSError, ValueError):
        return {}
    # Where a.jpg and a.png both exist, "a" is the JPEG.
    names.sort(key=lambda name: (PHOTO_EXTENSIONS.index("." + name.rpartition(".")[2].lower()), name))
    stems = {os.path.splitext(_normalised(name))[0]: name for name in reversed(names)}
    return stems | {_normalised(name): name for name in names}
