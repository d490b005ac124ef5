"""Pairs Google Takeout's JSON files with photos and videos, by their names.

Takeout names a JSON file by the photo's title, adds ``.supplemental-metadata`` in newer exports, cuts the
result to 46 characters, and then adds ``(1)`` if that name is taken, and ``.json``. A photo's own name is cut to 51
characters, and has its ``(1)`` before the extension. An edited copy and a Live Photo's video get no file of their own.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from gpu_hcp.decode.extensions import PHOTO_EXTENSIONS
from gpu_hcp.decode.video import VIDEO_EXTENSIONS

_MEDIA, _VIDEOS = frozenset((*PHOTO_EXTENSIONS, *VIDEO_EXTENSIONS)), frozenset(VIDEO_EXTENSIONS)
_SUPPLEMENT = ".supplemental-metadata"
_CUT, _CUT_PHOTO = 46, 51
_MAX_CUT_ALIKE = 64
"""Among how many JSON files with the same cut name a photo's is searched by title."""
_COUNTER = re.compile(r"\(\d+\)$")
_EDITED = (
    *("edited", "bearbeitet", "modifié", "modificato", "modificata", "editado", "editada", "ha editado", "editat"),
    *("bewerkt", "edytowane", "upraveno", "upravené", "szerkesztett", "redigerad", "redigeret", "redigert"),
    *("muokattu", "düzenlendi", "изменено", "измененный", "змінено", "編集済み", "已修改", "已編輯", "수정됨"),
    *("effects", "smile", "mix"),
)
# The ways in which a file can fit a JSON file's name, best first.
_OWN, _COPY, _OTHER_HALF = range(3)


def takeout_files_among(names: Sequence[str], json_files: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the ``json_files`` that may describe each photo or video among a folder's sorted ``names``, best first."""
    found: dict[str, tuple[str, ...]] = {}
    ranks: dict[str, int] = {}
    cut: dict[str, dict[str, str]] = {}
    for file in json_files:
        if file[-5:-4] != ".":
            continue
        title, counter = _without_counter(file[:-5])
        stem, extension = _split(title)
        if not extension and _is_cut(title):
            cut.setdefault(title, {})[counter] = file
            start, dot, rest = title.rpartition(".")
            if dot and any(known.startswith(f".{rest.lower()}") for known in _MEDIA):
                stem = start
        for name, rank in _fitting(names, stem, counter, extension):
            if name not in ranks or rank < ranks[name]:
                ranks[name], found[name] = rank, (file,)
            elif rank == ranks[name]:
                found[name] += (file,)
    for title, files in cut.items():
        for name, candidates in _fitting_cut(names, title, files):
            if name not in ranks:
                found[name] = found.get(name, ()) + candidates
    return found


def is_title_of(title: str, name: str, json_name: str) -> bool:
    """Tell whether a JSON file with this ``title`` describes the photo ``name``, where a cut name leaves it open."""
    if not _is_cut(_without_counter(json_name[:-5])[0]):
        return True
    stem = _without_counter(name.rpartition(".")[0])[0]
    original, _, suffix = stem.rpartition("-")
    if original and _is_edit(suffix, name):
        stem = original
    # Takeout replaces the characters that file systems refuse.
    return _letters(title).startswith(_letters(stem))


def _split(title: str) -> tuple[str, str]:
    """Split ``a.JPG.supplemental-me`` into ``a`` and ``.jpg``. The extension is empty unless a photo's or a video's."""
    dot = title.rfind(".")
    suffix = title[dot:].lower()
    if dot > 0 and (_SUPPLEMENT.startswith(suffix) or suffix == ".metadata"):
        title = title[:dot]
        dot = title.rfind(".")
        suffix = title[dot:].lower()
    return (title[:dot], suffix) if suffix in _MEDIA else (title, "")


def _fitting(names: Sequence[str], stem: str, counter: str, extension: str) -> Iterator[tuple[str, int]]:
    """Yield the files that fit a title's ``stem`` and ``extension``, which may be empty, and how well they fit."""
    # The characters that can follow the stem are "(", "-" and ".", which all sort before "/".
    end, length = stem + "/", len(stem)
    for at in range(bisect_left(names, stem + "("), len(names)):
        if (name := names[at]) > end:
            break
        dot = name.rfind(".")
        if (own := name[dot:].lower()) not in _MEDIA or dot < length:
            continue
        if (middle := name[length:dot]) == counter:
            if own == extension:
                yield name, _OWN
            elif not extension:
                yield name, _COPY
            elif own in _VIDEOS and extension not in _VIDEOS:
                yield name, _OTHER_HALF
        elif counter in middle:
            suffix = middle.replace(counter, "", 1)
            if suffix[:1] == "-" and _is_edit(suffix[1:], name):
                yield name, _COPY if own == extension else _OTHER_HALF


def _fitting_cut(names: Sequence[str], start: str, files: dict[str, str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each file whose title may begin with ``start``, and its candidates among ``files``, keyed by counter."""
    # Photos whose names differ only after the cut have no counter, though their JSON files do.
    alike = tuple(files[counter] for counter in sorted(files)[:_MAX_CUT_ALIKE])
    for at in range(bisect_left(names, start), len(names)):
        if not (name := names[at]).startswith(start):
            break
        stem, _, extension = name.rpartition(".")
        if f".{extension.lower()}" in _MEDIA:
            counter = _without_counter(stem)[1]
            yield name, (files[counter],) if counter and counter in files else alike


def _without_counter(text: str) -> tuple[str, str]:
    """Split ``a(1)`` into ``a`` and ``(1)``."""
    match = _COUNTER.search(text) if text[-1:] == ")" else None
    return (text[: match.start()], match[0]) if match else (text, "")


def _is_cut(title: str) -> bool:
    """Tell whether a name has the length to which Takeout cuts, in characters or in bytes."""
    if title.isascii():
        return len(title) == _CUT
    title = unicodedata.normalize("NFC", title)
    return len(title) == _CUT or _CUT - 3 <= len(title.encode(errors="replace")) <= _CUT


def _is_edit(suffix: str, name: str) -> bool:
    """Tell whether ``suffix`` marks an edited copy. In a long ``name`` it may have been cut."""
    suffix = unicodedata.normalize("NFC", suffix).lower()
    return suffix in _EDITED or (len(name) >= _CUT_PHOTO and any(word.startswith(suffix) for word in _EDITED))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFC", text))).lower()
