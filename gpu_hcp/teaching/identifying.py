"""Works out which photos a user's answers are about."""

import os
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.index.answer_matching import HASH_COLUMNS, AnswerMatcher, hashes_in
from gpu_hcp.index.answers import Answer
from gpu_hcp.index.manifest import Kind
from gpu_hcp.io.images import Finder, Source
from gpu_hcp.io.images.files import read_file
from gpu_hcp.io.images.hashes import FileHashes, content_hash_of, hashes_of
from gpu_hcp.io.images.source import Picture
from gpu_hcp.model.model import Images
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.held import rows_unread
from gpu_hcp.search.query import listed
from gpu_hcp.teaching.small_copies import small_copies


class Identified(NamedTuple):
    source: Source
    hashes: tuple[bytes, ...]
    """The content's first. There are none for a file that cannot be read and has no row."""
    row: int | None
    """A row with that picture, if the index holds one."""


def sources_in(images: Images, limit: int) -> list[Source]:
    """List up to one more than ``limit`` photos. Files that are not there stay, as the index may hold them."""
    given = images if isinstance(images, str | os.PathLike | Picture) else list(images)
    sources = list(islice(Finder(given, all_may_be_missing=True), limit + 1))
    if not sources and not (isinstance(given, list) and not given):
        raise InputError(f"there are no photos in {', '.join(map(str, listed(given)))}. Give the photos' files")
    return sources


def identify(sources: Sequence[Source], catalogue: Catalogue, apply_icc: bool) -> list[Identified]:
    """Find each photo's hashes and row. A file that is as its row says is read only if the row is of an old format."""
    rows, found = rows_unread(sources, catalogue), {}
    places = np.array(list(rows), int)
    for segment, own, at in catalogue.snapshot.by_segment(np.array(list(rows.values()), int)):
        stored = segment.read(HASH_COLUMNS, own)
        for number, place in enumerate(places[at].tolist()):
            hashes = hashes_in(stored, number)
            if "picture_hash" not in stored and (in_file := _file_hashes(sources[place]).known())[:1] == hashes:
                hashes = in_file
            found[place] = Identified(sources[place], hashes, rows[place])
    others = {place: _hashes_outside(each, apply_icc) for place, each in enumerate(sources) if place not in found}
    # A file whose metadata was edited since it was indexed still has its row's picture hash.
    edited = catalogue.rows_with({each.picture for each in others.values() if len(each.known()) > 1}, "picture_hash")
    for place, each in others.items():
        found[place] = Identified(sources[place], each.known(), edited.get(each.picture))
    return [found[place] for place in range(len(sources))]


def rows_of(answers: Sequence[Answer], catalogue: Catalogue) -> list[list[int]]:
    """Return the rows that each answer applies to."""
    matcher, found = AnswerMatcher(answers), [list[int]() for _ in answers]
    for segment, start in catalogue.snapshot.of_kind(Kind.PHOTOS):
        for row, numbers in matcher.in_segment(segment).items():
            for number in numbers:
                found[number].append(start + row)
    return found


def _hashes_outside(source: Source, apply_icc: bool) -> FileHashes:
    """A picture in memory has no file, so it is known by its small copy."""
    if source.picture is None:
        return _file_hashes(source)
    (copy,) = small_copies([source], apply_icc)
    return FileHashes(content_hash_of(copy.jpeg)) if copy.jpeg else FileHashes()


def _file_hashes(source: Source) -> FileHashes:
    try:
        return hashes_of(source.content or read_file(source.location, source.member))
    except (OSError, ValueError):  # Whoever needs the photo names the cause.
        return FileHashes()
