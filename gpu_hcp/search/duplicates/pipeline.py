"""The steps from an index to its groups: propose, check the files, compare, group, and check again."""

from collections import defaultdict

import numpy as np

from gpu_hcp.analyzers.sketch import SKETCH_BYTES
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.candidates import Candidates, components, find_candidates
from gpu_hcp.search.duplicates.comparing import distances
from gpu_hcp.search.duplicates.files import File, read_files, warn
from gpu_hcp.search.duplicates.grouping import Member, groups_of_copies
from gpu_hcp.search.duplicates.matches import Matches
from gpu_hcp.search.duplicates.options import DuplicateOptions
from gpu_hcp.search.duplicates.similar import least_distances, similar_pairs
from gpu_hcp.search.duplicates.videos import Video, passing, read_videos, sharing_a_key, videos_in

LEAST_DISTANCE = 1e-4
"""The smallest distance reported between files whose bytes differ."""
NO_SKETCHES = np.empty((0, SKETCH_BYTES), np.uint8)
Group = list[tuple[Member, float]]
_ORDER = {True: 0, False: 1, None: 2}


def find_groups(catalogue: Catalogue, allowed: np.ndarray, options: DuplicateOptions) -> list[Group]:
    """Return the groups, with each member's distance from the first."""
    candidates = find_candidates(catalogue, allowed, options.max_distance, options.progress)
    videos = _video_groups(catalogue, videos_in(catalogue, candidates.is_shot), allowed, options)
    groups = _photo_groups(catalogue, candidates, options)
    groups += measured(list(filter(is_still_true, videos)), NO_SKETCHES, options)
    return sorted(groups, key=lambda group: group[0][0].file.image)


def _video_groups(
    catalogue: Catalogue, videos: list[Video], allowed: np.ndarray, options: DuplicateOptions
) -> list[list[Member]]:
    """Return the groups of videos with equal bytes."""
    eligible = passing(videos, allowed)
    if not (chosen := sharing_a_key(eligible, eligible)):
        return []
    files = read_videos(catalogue, chosen, videos, {}, options)
    with progress_bar("comparing videos", None, False) as bar:
        return groups_of_copies(files, np.empty((0, 2), np.int64), Matches(files, NO_SKETCHES, 0, bar))


def _photo_groups(catalogue: Catalogue, candidates: Candidates, options: DuplicateOptions) -> list[Group]:
    limit = options.max_distance
    sketches, alike = candidates.sketches, candidates.pairs[:0]
    if options.similar and limit > 0 and len(sketches) > 1:
        with progress_bar("turning sketches", None, options.progress, "orientation") as bar:
            alike = similar_pairs(catalogue, candidates, limit, bar)
    chosen = candidates.involved(alike.ravel())
    if not chosen.any():
        return []
    files = read_files(catalogue, candidates, chosen, options)
    with progress_bar("comparing photos", None, options.progress, "pair") as bar:
        groups = groups_of_copies(files, candidates.pairs, Matches(files, sketches, limit, bar))
    groups = list(filter(is_still_true, groups))
    if len(alike):
        groups = _with_similar(groups, alike, files, len(sketches))
    return measured(groups, sketches, options)


def is_still_true(group: list[Member]) -> bool:
    """Return whether all of the group's files have stayed as they were while the others were compared."""
    changed = [member.file for member in group if not member.file.is_unchanged()]
    for file in changed:
        warn(f"the group of {file.image}", "the file changed while photos were compared")
    return not changed


def _with_similar(groups: list[list[Member]], alike: np.ndarray, files: list[File], count: int) -> list[list[Member]]:
    """Merge the groups and ungrouped files that the pairs ``alike`` connect. Copies retain their ``keep`` values."""
    copies = [(group[0].file.content, member.file.content) for group in groups for member in group]
    roots = components(count, np.concatenate([alike, np.array(copies, np.int64).reshape(-1, 2)]))
    joined: dict[int, list[Member]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: group[0].file.image):
        joined[roots[group[0].file.content]] += group
    grouped = {member.file for group in groups for member in group}
    for file in sorted(files, key=lambda file: file.image):
        if file not in grouped:
            reason = "a RAW file, which nothing replaces" if file.state.is_raw else "alike, but not a copy"
            joined[roots[file.content]].append(Member(file, None, reason))
    return [group for group in joined.values() if len({member.file.identity for member in group}) > 1]


def measured(groups: list[list[Member]], sketches: np.ndarray, options: DuplicateOptions) -> list[Group]:
    """Add each member's distance from the first, and sort the rest: kept, deletable, then similar, nearest first."""
    contents = [(group[0].file.content, member.file.content) for group in groups for member in group]
    pairs = np.array(contents, np.int64).reshape(-1, 2)
    differ, values = pairs[:, 0] != pairs[:, 1], np.zeros(len(pairs), np.float32)
    measure = least_distances if options.similar else distances
    values[differ] = measure(sketches, pairs[differ], 1).clip(min(LEAST_DISTANCE, options.max_distance))
    remaining, results = iter(values.tolist()), []
    for group in groups:
        first, *rest = ((member, next(remaining)) for member in group)
        rest.sort(key=lambda item: (_ORDER[item[0].keep], item[1], item[0].file.image))
        results.append([first, *rest])
    return results
