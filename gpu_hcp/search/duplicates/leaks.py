"""Finds the photos of one index that are also in another, such as test photos that have leaked into a training set.

The other index's files always stay. A file of the first is offered for deletion only in favour of one of them.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.progress import progress_bar
from gpu_hcp.readers.batch import Problem
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates import keeping
from gpu_hcp.search.duplicates.candidates import Candidates, components, distinct_contents
from gpu_hcp.search.duplicates.crossing import Lead, leads_between
from gpu_hcp.search.duplicates.files import File, join_mounts, read_files, warn
from gpu_hcp.search.duplicates.grouping import Member
from gpu_hcp.search.duplicates.inspection import are_alike
from gpu_hcp.search.duplicates.matches import Matches, Pair
from gpu_hcp.search.duplicates.options import DuplicateOptions
from gpu_hcp.search.duplicates.pipeline import NO_SKETCHES, Group, is_still_true, measured
from gpu_hcp.search.duplicates.videos import passing, read_videos, sharing_a_key, videos_in
from gpu_hcp.search.duplicates.workers import run_in_workers

_THEIRS = "the other index's copy"


class _Linked(NamedTuple):
    """Files of both indexes, whose contents are numbered together."""

    ours: list[File]
    theirs: list[File]
    links: list[Pair]
    """The contents of ours and of theirs that differ in their bytes, but show one picture."""
    matches: Matches
    sketches: np.ndarray


def find_leaks(
    catalogue: Catalogue, allowed: np.ndarray, other: Catalogue, options: DuplicateOptions
) -> tuple[list[Group], set[File]]:
    """Return the groups that have both ``allowed`` rows and rows of ``other``, and which files are ``other``'s."""
    ours, theirs = (
        distinct_contents(each, rows, options.max_distance > 0, options.progress)
        for each, rows in ((catalogue, allowed), (other, other.usable))
    )
    for side, rows in ((ours, allowed & catalogue.usable), (theirs, other.usable)):
        if count := int((rows & ~side.is_shot).sum()) - len(side.rows):
            warn(f"{count:,} of {'the first' if side is ours else 'the other'} index's rows", "they have no file")
    videos = _videos(catalogue, ours, allowed, other, theirs, options)
    photos = _photos(catalogue, ours, other, theirs, options)
    # The other index may have an earlier version of one of our files, which is still its file.
    shared = set(other.rows_at({file.image for file in photos.ours}))
    groups = [
        group
        for linked in (videos, photos)
        for group in measured(list(filter(is_still_true, _groups(linked, shared))), linked.sketches, options)
    ]
    return sorted(groups, key=lambda group: group[0][0].file.image), {*videos.theirs, *photos.theirs}


def _videos(
    catalogue: Catalogue,
    ours: Candidates,
    allowed: np.ndarray,
    other: Catalogue,
    theirs: Candidates,
    options: DuplicateOptions,
) -> _Linked:
    """Read the videos that may have equal bytes in both indexes."""
    our_videos, their_videos = videos_in(catalogue, ours.is_shot), videos_in(other, theirs.is_shot)
    eligible, contents = passing(our_videos, allowed), dict[str, int]()
    our_files = read_videos(catalogue, sharing_a_key(eligible, their_videos), our_videos, contents, options)
    their_files = read_videos(other, sharing_a_key(their_videos, eligible), their_videos, contents, options)
    images = {video.image for video in their_videos}
    for file in our_files:
        file.has_other_names |= file.image in images
    with progress_bar("comparing videos", None, False) as bar:
        return _Linked(our_files, their_files, [], Matches([], NO_SKETCHES, 0, bar), NO_SKETCHES)


def _photos(
    catalogue: Catalogue, ours: Candidates, other: Catalogue, theirs: Candidates, options: DuplicateOptions
) -> _Linked:
    """Read and compare the photos that have a candidate in the other index. No other file is read."""
    count, limit = len(ours.hashes), options.max_distance
    _, equal, their_equal = np.intersect1d(ours.hashes, theirs.hashes, assume_unique=True, return_indices=True)
    numbers = count + np.arange(len(theirs.hashes))
    numbers[their_equal] = equal
    with progress_bar("comparing sketches", None, options.progress, "pair") as bar:
        found = leads_between(ours.sketches, theirs.sketches, limit, options.similar, bar) if limit > 0 else []
    leads = [lead._replace(second=second) for lead in found if (second := int(numbers[lead.second])) != lead.first]
    theirs = theirs._replace(contents=numbers[theirs.contents])
    our_files, their_files = (
        read_files(each, side, np.isin(side.contents, [*equal, *(lead[place] for lead in leads)]), options)
        for place, (each, side) in enumerate(((catalogue, ours), (other, theirs)))
    )
    our_contents, their_contents = ({file.content: file for file in files} for files in (our_files, their_files))
    leads = [lead for lead in leads if lead.first in our_contents and lead.second in their_contents]
    sketches = np.concatenate([ours.sketches, theirs.sketches])
    with progress_bar("comparing photos", None, options.progress, "pair") as bar:
        matches = Matches([*our_files, *their_files], sketches, limit, bar)
        matches.compare(lead[:2] for lead in leads)
    links = [lead[:2] for lead in leads if matches.get(*lead[:2])]
    if options.similar:
        unmatched = [lead for lead in leads if not matches.get(*lead[:2])]
        links += _alike(unmatched, our_contents | their_contents, options.progress)
    return _Linked(our_files, their_files, links, matches, sketches)


def _alike(leads: list[Lead], files: dict[int, File], progress: bool) -> list[Pair]:
    """Return the contents of those ``leads`` whose pixels come from one picture."""
    calls = [(files[lead.first].indexed, files[lead.second].indexed, lead.orientation, lead.guess) for lead in leads]
    links = []
    with progress_bar("aligning photos", len(calls), progress, "pair") as bar:
        for lead, call, result in zip(leads, calls, run_in_workers(are_alike, calls), strict=True):
            bar.update()
            if isinstance(result, Problem):
                warn(f"the pair {call[0].image} and {call[1].image}", result.reason)
            elif result:
                links.append(lead[:2])
    return links


def _groups(linked: _Linked, shared: set[str]) -> list[list[Member]]:
    """Return the sets of files that links and equal bytes connect across the indexes, with the other index's first."""
    join_mounts([*linked.ours, *linked.theirs])
    theirs: dict[int, list[File]] = defaultdict(list)
    for file in sorted(linked.theirs, key=keeping.first_guess):
        theirs[file.content].append(file)
    equal = {file.content for file in linked.ours} & theirs.keys()
    if not (links := [*((content, content) for content in equal), *linked.links]):
        return []
    partners: dict[int, list[File]] = defaultdict(list)
    for our_content, their_content in links:
        partners[our_content] += theirs[their_content]
    # A content is one node in our index, and another in theirs.
    nodes = 2 * np.array(links) + [0, 1]
    roots, identities = components(nodes.max() + 1, nodes), {file.identity for file in linked.theirs}
    groups: dict[int, list[Member]] = defaultdict(list)
    their_linked = {content for _, content in links}
    for file in sorted(linked.theirs, key=keeping.first_guess):
        if file.content in their_linked:
            groups[roots[2 * file.content + 1]].append(Member(file, True, "it is in the other index"))
    for file in linked.ours:
        if file.content in partners:
            is_shared = file.identity in identities or file.image in shared
            member = _decided(file, partners[file.content], linked.matches)
            groups[roots[2 * file.content]].append(
                Member(file, True, "this very file is in both indexes") if is_shared else member
            )
    return list(groups.values())


def _decided(file: File, partners: list[File], matches: Matches) -> Member:
    """Decide whether one of the other index's ``partners`` can replace our ``file``."""
    obstacles = []
    for kept in partners:
        if match := matches.get(file.content, kept.content):
            if not (why := keeping.why_needed(file, kept, match, _THEIRS)):
                return Member(file, False, keeping.why_spare(file, kept, match, is_first=False))
            obstacles.append(why)
    if obstacles:
        return Member(file, True, obstacles[0])
    return Member(file, None, f"the picture of {partners[0].image}, but not a copy")
