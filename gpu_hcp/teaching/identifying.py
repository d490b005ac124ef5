"""Works out which photos a user's answers are about."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.index.answers import HASH_COLUMNS, Answer, AnswerMatcher, hashes_in
from gpu_hcp.index.manifest import Kind
from gpu_hcp.index.snapshot import Snapshot
from gpu_hcp.model.model import Images
from gpu_hcp.readers import Source
from gpu_hcp.readers.hashes import FileHashes, content_hash_of, hashes_of
from gpu_hcp.readers.in_memory import as_inputs
from gpu_hcp.readers.worker_jobs import read_file
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.lookup import rows_by_stamp_or_content, sources_named
from gpu_hcp.teaching.thumbnails import make_thumbnails


class Identified(NamedTuple):
    """A photo that the user named, with its hashes and its row."""

    source: Source
    hashes: tuple[bytes, ...]
    """The content hash, and then the picture hash if it has one. Empty for an unreadable file that has no row."""
    row: int | None
    """A row with that picture, if the index holds one."""


def sources_in(images: Images, limit: int, snapshot: Snapshot) -> list[Source]:
    """List at most ``limit + 1`` photos. Missing files are included, because the index may still hold them."""
    given = list(as_inputs(images))
    sources = list(islice(sources_named(given, snapshot), limit + 1))
    if given and not sources:
        raise InputError(f"there are no photos in {', '.join(map(str, given))}. Give the photos' files")
    return sources


def identify(sources: Sequence[Source], catalogue: Catalogue, apply_icc: bool) -> list[Identified]:
    """Find each photo's hashes and row.

    An unchanged, indexed file is read only if its row has no picture hash column.
    """
    rows, identified = rows_by_stamp_or_content(sources, catalogue), {}
    positions = np.array(list(rows), int)
    for segment, segment_rows, selection in catalogue.snapshot.by_segment(np.array(list(rows.values()), int)):
        stored = segment.read(HASH_COLUMNS, segment_rows)
        for number, position in enumerate(positions[selection].tolist()):
            hashes = hashes_in(stored, number)
            if "picture_hash" not in stored and (in_file := _file_hashes(sources[position]).known())[:1] == hashes:
                hashes = in_file
            identified[position] = Identified(sources[position], hashes, rows[position])
    others = {
        position: _hashes_outside(source, apply_icc)
        for position, source in enumerate(sources)
        if position not in identified
    }
    # A file whose metadata was edited since it was indexed still has its row's picture hash.
    picture_hashes = {digests.picture for digests in others.values() if len(digests.known()) > 1}
    edited = catalogue.rows_with(picture_hashes, "picture_hash")
    for position, file_hashes in others.items():
        identified[position] = Identified(sources[position], file_hashes.known(), edited.get(file_hashes.picture))
    return [identified[position] for position in range(len(sources))]


def rows_of(answers: Sequence[Answer], catalogue: Catalogue) -> list[list[int]]:
    """Return the rows that each answer applies to."""
    matcher, rows = AnswerMatcher(answers), [list[int]() for _ in answers]
    for segment, start in catalogue.snapshot.of_kind(Kind.PHOTOS):
        for row, numbers in matcher.in_segment(segment).items():
            for number in numbers:
                rows[number].append(start + row)
    return rows


def _hashes_outside(source: Source, apply_icc: bool) -> FileHashes:
    """Hash a photo that has no up-to-date row. An image in memory has no file, so its thumbnail is hashed."""
    if source.picture is None:
        return _file_hashes(source)
    (thumbnail,) = make_thumbnails([source], apply_icc)
    return FileHashes(content_hash_of(thumbnail.jpeg)) if thumbnail.jpeg else FileHashes()


def _file_hashes(source: Source) -> FileHashes:
    if source.error is not None:
        return FileHashes()
    try:
        return hashes_of(source.content or read_file(source.location, source.member))
    except (OSError, ValueError):  # The cause is reported later, if the photo has to be decoded.
        return FileHashes()
