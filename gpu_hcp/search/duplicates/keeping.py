"""Decides which of two matching files to keep, lists what deleting one would lose, and words the reasons."""

import os
import re

from gpu_hcp.search.duplicates.confirming import RE_ENCODED, Match
from gpu_hcp.search.duplicates.files import File
from gpu_hcp.search.duplicates.inspection import DISK
from gpu_hcp.search.duplicates.metadata import CAMERA, DATE

_NAME_OF_A_COPY = re.compile(
    r"(?<![^\W\d_])(copy|copie|copia|cópia|kopie|kopia|копия|duplicate)(?![^\W\d_])|のコピー|副本|\(\d{1,3}\)$", re.I
)
_BIN = re.compile(r"/(\.?trash(es|-\d+)?|[$#@]recycle(\.bin)?|\.cache)/", re.IGNORECASE)


def first_guess(file: File) -> tuple:
    """Return a key that sorts the likeliest original first, from what is known without comparing pixels."""
    stem, pixels = os.path.splitext(file.image)[0], (file.facts.width or 0) * (file.facts.height or 0)
    return (
        *_standing(file),
        not file.has_other_names,
        not _is_from_camera(file),
        _is_named_as_copy(file),
        -pixels,
        -file.state.size,
        stem,
        file.image,
    )


def outranks(file: File, other: File, match: Match) -> bool:
    """Return whether ``file`` is the better one to keep. ``match`` describes it first."""

    def rank(one: File, two: File, match: Match) -> tuple:
        replaceable = not losses(one, two, match)
        return _standing(one), replaceable, not _is_from_camera(one), bool(match[0].alteration), first_guess(one)

    return rank(file, other, match) < rank(other, file, (match[1], match[0]))


def losses(file: File, kept: File, match: Match) -> list[str]:
    """Return what ``file`` holds and ``kept`` lacks. ``match`` describes ``file`` first."""
    lost = [*match[0].advantages, *sorted({entry.kind for entry in file.entries - kept.entries})]
    if not match[0].advantages and match[1].alteration not in (None, RE_ENCODED):
        lost.insert(0, "the unaltered picture")
    return lost


def obstacle(file: File) -> str | None:
    """Return why the file is never offered for deletion, whatever else is kept."""
    if file.state.obstacle is None and file.has_other_names:
        return "a link or another path in the index leads to this file"
    return file.state.obstacle


def why_needed(file: File, kept: File, match: Match, name: str = "the first of its group") -> str | None:
    """Return why ``file`` must stay although ``kept`` does, or None if it can be deleted. ``name`` is for ``kept``."""
    if reason := obstacle(file):
        return reason
    if kept.state.obstacle:
        return f"{name} is no ordinary file"
    if kept.state.storage != file.state.storage:
        return f"{name} is in another kind of storage, or another bucket"
    if _BIN.search(kept.image) and not _BIN.search(file.image):
        return f"{name} is in a bin or a cache"
    if lost := losses(file, kept, match):
        return f"it has what {name} lacks: {', '.join(lost)}"
    return None


def why_spare(file: File, kept: File, match: Match, is_first: bool) -> str:
    """Return the reason why ``file`` can be deleted. ``is_first`` says whether ``kept`` is the first of its group."""
    what = "equal bytes" if file.content == kept.content else match[0].alteration or "the same picture"
    return what if is_first else f"{what}; {kept.image} is kept in its place"


def why_first(kept: File, others: list[tuple[File, Match]]) -> str:
    """Return why ``kept`` was chosen. Each match describes ``kept`` first."""
    if any(kept.preference < other.preference for other, _ in others):
        return "it is in the preferred folder"
    if held := list(dict.fromkeys(loss for other, match in others for loss in losses(kept, other, match))):
        return f"it has {', '.join(held)}"
    if any(match[1].alteration for _, match in others):
        return "it is the original"
    if _is_ordinary(kept) and not all(_is_ordinary(other) for other, _ in others):
        return "it is an ordinary file"
    if reason := obstacle(kept):
        return reason
    if not _is_named_as_copy(kept) and any(_is_named_as_copy(other) for other, _ in others):
        return "it has the plain name"
    if not _BIN.search(kept.image) and any(_BIN.search(other.image) for other, _ in others):
        return "it is not in a bin or a cache"
    if all(kept.state.size > other.state.size for other, _ in others):
        return "it is the largest file"
    return "it is as good as the others, and comes first by name"


def _standing(file: File) -> tuple[int, bool, bool, bool]:
    """Return a sort key for the file's location: preferred folders first, then ordinary files outside any bin."""
    return file.preference, file.state.obstacle is not None, not _is_ordinary(file), bool(_BIN.search(file.image))


def _is_ordinary(file: File) -> bool:
    return file.state.storage == DISK and file.state.obstacle is None


def _is_from_camera(file: File) -> bool:
    return any(entry.kind in (CAMERA, DATE) for entry in file.entries)


def _is_named_as_copy(file: File) -> bool:
    return bool(_NAME_OF_A_COPY.search(os.path.splitext(os.path.basename(file.image))[0]))
