"""Finds the photos that label files name."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from gpu_hcp.labels.members import photos_in
from gpu_hcp.labels.spellings import as_uploaded
from gpu_hcp.readers.containers import SEPARATOR, split_member_path
from gpu_hcp.readers.exclusion import PHOTO_EXTENSIONS

USUAL_FOLDERS = ("images", "Images", "JPEGImages")
_SAMPLE = 200
_LEVELS_UP = 3

Names = tuple[str, ...]  # What one photo may be called, the likeliest first.


@dataclass(frozen=True, slots=True)
class Locator:
    """One rule for a whole file or folder of labels: a missing photo must not be replaced by a namesake."""

    folder: Path
    dropped: int  # How many leading folders of each name belong to the machine that wrote it.
    listing: Callable[[str], dict[str, str]]
    members: Callable[[str], set[str]]

    def find(self, names: Names) -> Path | None:
        for name in names:
            relative = "/".join(_parts(name)[self.dropped :])
            # macOS and other systems spell accents differently.
            spellings = [relative, *(unicodedata.normalize(form, relative) for form in ("NFC", "NFD"))]
            for spelling in dict.fromkeys(spellings if self.dropped else [name, *spellings]):
                if os.path.isfile(path := os.path.join(self.folder, spelling)):
                    return Path(path)
                if (parts := split_member_path(path)) and (member := parts[1].removeprefix("./")) in self.members(
                    parts[0]
                ):
                    return Path(parts[0] + SEPARATOR + member)
                folder, last = os.path.split(path)
                if found := self.listing(folder).get(_loosely(last)):
                    return Path(folder, found)
        return None


class Search:
    """Chooses locators. ``images`` is the folder that the user gave, if any; ``uploaded`` names were made safe."""

    def __init__(self, images: Path | None, uploaded: bool = False) -> None:
        self._images = images
        self._listing = cache(_uploaded_listing if uploaded else _listing)
        self._members = cache(photos_in)

    def for_file(self, labels: Path, photos: Sequence[Names], subset: str = "") -> Locator:
        """For a file that labels many photos."""
        # Only folders that all names share can be dropped, or a/1.jpg and b/1.jpg would become one.
        levels = zip(*(_parts(names[0])[:-1] for names in photos), strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        drops = list(range(len(shared) + 1))
        if self._images is not None and shared and shared[0] == "":
            drops.append(drops.pop(0))  # The folder that the user gave goes before absolute names.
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
        last = ["data", *(f"{split}/{usual}" for split in splits for usual in (*USUAL_FOLDERS, "data"))]
        bases = [self._images] if self._images else [labels.parent, Path(os.path.realpath(labels.parent)).parent]
        folders = [base / name for base in bases for name in ["", *inner, *USUAL_FOLDERS]]
        # Photos of two splits may have the same names, so a split's own folder goes first.
        own = [base / usual / subset for base in bases[:1] for usual in (*USUAL_FOLDERS, "") if subset]
        return self._best([*own, *folders, *(base / name for base in bases for name in last)], drops, photos)

    def for_folder(self, home: Path, photos: Sequence[Names]) -> Locator:
        """For a folder with a label file for each photo."""
        whole = Path(os.path.abspath(home))
        # Annotations/trip goes with Images/trip, labels/val with images/val, and val/labels with val/images.
        above = [(parent, whole.relative_to(parent).parts) for parent in whole.parents[:_LEVELS_UP]]
        if self._images:
            below = [parts[:-1] for _, parts in above[1:]]
            endings = [*(parts for _, parts in reversed(above)), (), *below]
            folders = [self._images.joinpath(usual, *end) for end in endings for usual in ("", *USUAL_FOLDERS)]
            folders += [self._images.joinpath(*parts, usual) for parts in below for usual in USUAL_FOLDERS]
        else:
            folders = [home, *(home / usual for usual in USUAL_FOLDERS)]
            folders += [top.joinpath(usual, *parts[1:]) for top, parts in above for usual in USUAL_FOLDERS]
            folders += [top / usual for top, _ in above[:2] for usual in (*USUAL_FOLDERS, "", "data")]
        return self._best(folders, [0], photos)

    def _best(self, folders: list[Path], drops: list[int], photos: Sequence[Names]) -> Locator:
        """The rule that finds most of a sample; of equals, the plainest."""
        folders = [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]
        sample = photos[:: max(1, len(photos) // _SAMPLE)]
        rules = [Locator(folder, dropped, self._listing, self._members) for dropped in drops for folder in folders]
        best, most = rules[0], 0
        for rule in rules:
            if most < len(sample) and (count := sum(rule.find(names) is not None for names in sample)) > most:
                best, most = rule, count
        return best


def _parts(name: str) -> list[str]:
    return name.strip().replace("\\", "/").split("/")


def _loosely(name: str) -> str:
    stem, extension = os.path.splitext(unicodedata.normalize("NFC", name))
    return stem + (extension.lower() if extension.lower() in PHOTO_EXTENSIONS else extension)


def _uploaded_listing(folder: str) -> dict[str, str]:
    listing = _listing(folder)
    return {as_uploaded(name): file for name, file in listing.items()} | listing


def _listing(folder: str) -> dict[str, str]:
    """A folder's photos by their names, with the extension in lower case and without it."""
    try:
        with os.scandir(folder) as entries:
            names = [e.name for e in entries if e.name.lower().endswith(PHOTO_EXTENSIONS) and e.is_file()]
    except (OSError, ValueError):
        return {}
    # Where a.jpg and a.png both exist, "a" is the JPEG.
    names.sort(key=lambda name: (PHOTO_EXTENSIONS.index("." + name.rpartition(".")[2].lower()), name))
    stems = {os.path.splitext(_loosely(name))[0]: name for name in reversed(names)}
    return stems | {_loosely(name): name for name in names}
