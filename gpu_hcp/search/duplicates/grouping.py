"""Forms groups of copies. A file is offered for deletion only after a direct comparison with one that is kept."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from gpu_hcp.search.duplicates import keeping
from gpu_hcp.search.duplicates.candidates import ALL_PAIRS, components, connected_sets
from gpu_hcp.search.duplicates.confirming import Match
from gpu_hcp.search.duplicates.files import File
from gpu_hcp.search.duplicates.matches import Matches, Pair

_MAX_FAILURES = 3
"""The number of failed comparisons after which a photo stops looking for copies, as among pages of one form.

Neighbours of another size or format are likelier to be copies, so ``ALL_PAIRS`` of them are tried.
"""
_MAX_FURTHER_KEEPERS = 4
_Result = TypeVar("_Result")
Steps = Generator[list[Pair], None, _Result]
"""A generator that yields the pairs it needs compared, so that the comparisons of many groups can be batched."""


class Member(NamedTuple):
    """A file in a group, with the decision whether to keep it and the reason."""

    file: File
    keep: bool | None
    reason: str


def groups_of_copies(files: list[File], pairs: np.ndarray, matches: Matches) -> list[list[Member]]:
    """Return the groups, each with its best file first. ``pairs`` [p, 2] are contents that may be copies."""
    by_content: dict[int, list[File]] = defaultdict(list)
    for file in files:
        by_content[file.content].append(file)
    count = max(by_content, default=0) + 1
    links = _confirmed_links(count, [(a, b) for a, b in pairs.tolist() if matches.may_match(a, b)], matches)
    neighbours: dict[int, set[int]] = defaultdict(set)
    for a, b in links:
        neighbours[a].add(b)
        neighbours[b].add(a)
    sets = connected_sets(count, np.array(links, np.int64).reshape(-1, 2))
    for contents in sets:
        if len(contents) <= ALL_PAIRS:
            neighbours.update({content: set(contents) for content in contents})
    sets += [[content] for content, same in by_content.items() if len(same) > 1 and content not in neighbours]
    groups: list[list[Member]] = []
    grouper = _Grouper(matches, neighbours, groups)
    running = [grouper.split([file for content in contents for file in by_content[content]]) for contents in sets]
    while running:
        requests = [(work, wanted) for work in running if (wanted := next(work, None)) is not None]
        matches.compare(pair for _, wanted in requests for pair in wanted)
        running = [work for work, _ in requests]
    return groups


def _confirmed_links(count: int, pairs: list[Pair], matches: Matches) -> list[Pair]:
    """Return enough confirmed pairs to connect the copies. In each round, each content tries its nearest candidate."""
    pairs = [pairs[place] for place in np.argsort(matches.distances(pairs), kind="stable")]
    links: list[Pair] = []
    failures: Counter[int] = Counter()

    def is_hopeful(a: int, b: int) -> bool:
        return min(failures[a], failures[b]) < (_MAX_FAILURES if matches.are_saved_alike(a, b) else ALL_PAIRS)

    while pairs:
        busy, now, later = set[int](), list[Pair](), list[Pair]()
        for pair in pairs:
            (later if busy.issuperset(pair) else now).append(pair)
            busy.update(pair)
        matches.compare(now)
        links += [pair for pair in now if matches.get(*pair)]
        failures.update(content for pair in now if not matches.get(*pair) for content in pair)
        roots = components(count, np.array(links, np.int64).reshape(-1, 2))
        pairs = [(a, b) for a, b in later if roots[a] != roots[b] and is_hopeful(a, b)]
    return links


class _Grouper:
    """Splits connected files into groups of copies, and appends them to ``groups``."""

    def __init__(self, matches: Matches, neighbours: dict[int, set[int]], groups: list[list[Member]]) -> None:
        self._matches, self._neighbours, self._groups = matches, neighbours, groups

    def split(self, files: list[File]) -> Steps[None]:
        """Divide linked files into groups. Being linked is not enough, or a slow fade would be one group."""
        waiting = _by_content(files)
        for start in sorted(files, key=keeping.first_guess):
            if start.content not in waiting:
                continue
            first, copies = yield from self._best(start, waiting)
            for file in (first, *copies):
                waiting.pop(file.content, None)
            if any(file.identity != first.identity for file in copies):
                self._groups.append((yield from self._decided(first, copies)))

    def _best(self, best: File, files: dict[int, list[File]]) -> Steps[tuple[File, list[File]]]:
        """Return the best of the copies of ``best`` among ``files``, and the others that match that one."""
        tried = {best}
        while True:
            copies = yield from self._copies(best, files)
            better = [
                file for file in copies if file not in tried and keeping.outranks(file, best, self._match(file, best))
            ]
            if not better:
                break
            tried.add(best := min(better, key=keeping.first_guess))
        # Ranking is not transitive, so an equal file that was tried earlier may still be the better one.
        everyone = [best, *copies]
        for file in files[best.content]:
            if keeping.outranks(file, best, self._match(file, best)):
                best = file
        return best, [file for file in everyone if file is not best]

    def _copies(self, file: File, files: dict[int, list[File]]) -> Steps[list[File]]:
        """Return the ``files`` that match ``file``, by a breadth-first search that follows only matching neighbours."""
        matching, seen, latest = [file.content], {file.content}, [file.content]
        while untried := sorted(
            {other for near in latest for other in self._neighbours[near] if other in files} - seen
        ):
            yield [(file.content, content) for content in untried]
            seen.update(untried)
            latest = [content for content in untried if self._matches.get(file.content, content)]
            matching += latest
        return [other for content in matching for other in files[content] if other is not file]

    def _decided(self, first: File, copies: list[File]) -> Steps[list[Member]]:
        """Decide which copies to keep: those that neither ``first`` nor another kept file can replace."""
        reason = keeping.why_first(first, [(file, self._match(first, file)) for file in copies])
        needed = {file: why for file in copies if (why := keeping.why_needed(file, first, self._match(file, first)))}
        spare = {file: first for file in copies if file not in needed}
        undecided = sorted((file for file in needed if not file.state.obstacle), key=keeping.first_guess)
        for _ in range(_MAX_FURTHER_KEEPERS):
            if len(undecided) < 2:
                break
            kept, others = yield from self._best(undecided[0], _by_content(undecided))
            spare |= {file: kept for file in others if not keeping.why_needed(file, kept, self._match(file, kept))}
            undecided = [file for file in undecided if file is not kept and file not in spare]
        members = [Member(first, True, reason)]
        members += [Member(file, True, why) for file, why in needed.items() if file not in spare]
        for file, kept in spare.items():
            members.append(Member(file, False, keeping.why_spare(file, kept, self._match(file, kept), kept is first)))
        return members

    def _match(self, file: File, other: File) -> Match:
        match = self._matches.get(file.content, other.content)
        assert match is not None
        return match


def _by_content(files: Iterable[File]) -> dict[int, list[File]]:
    by_content: dict[int, list[File]] = {}
    for file in files:
        by_content.setdefault(file.content, []).append(file)
    return by_content
