"""Checks the candidates' files on storage: which are unchanged, and which are several names of one file."""

import logging
import os
import uuid
from collections import Counter
from collections.abc import Hashable
from dataclasses import InitVar, dataclass

import numpy as np

from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.urls import is_in_memory
from gpu_hcp.index.schema import RowFields
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.readers.containers import split_member_path
from gpu_hcp.readers.member_lookup import forget_lookups
from gpu_hcp.readers.parquet import is_table
from gpu_hcp.readers.sources import Source
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.candidates import Candidates
from gpu_hcp.search.duplicates.inspection import Indexed, Inspection, Status, inspect, named_in_worker
from gpu_hcp.search.duplicates.metadata import Entry
from gpu_hcp.search.duplicates.options import DuplicateOptions
from gpu_hcp.search.duplicates.workers import run_in_workers


@dataclass(eq=False)
class File:
    """An indexed photo or video whose file still has the content that was indexed."""

    facts: RowFields
    indexed: Indexed
    content: int
    state: Inspection
    entries: frozenset[Entry]
    """Its metadata, and the user's answers about it in the index."""
    options: InitVar[DuplicateOptions]
    has_other_names: bool = False

    def __post_init__(self, options: DuplicateOptions) -> None:
        self.preference = options.preference(self.image)
        self.identity: Hashable = self.state.status.identity if self.state.status else self.location
        """A key that is equal for all names of one file."""

    @property
    def image(self) -> str:
        return self.facts.image

    @property
    def location(self) -> str:
        """Where its bytes are: its own name, or the path or URL that a table's row names."""
        return self.state.named or self.image

    def is_unchanged(self) -> bool:
        """Return whether a local file is still as it was when it was read."""
        return self.state.status is None or Status.of(self.location) == self.state.status


def answer_entries(answers: dict[str, bool]) -> set[Entry]:
    return {Entry("an answer of yours", str(answer), concept) for concept, answer in answers.items()}


def warn(what: str, reason: str) -> None:
    """Log that ``what`` was left out of the results, and why."""
    spelled = what if what.isprintable() else ascii(what)
    logging.getLogger("gpu_hcp").warning("gpu-hcp: left out %s: %s", spelled, reason)


def read_files(
    catalogue: Catalogue, candidates: Candidates, chosen: np.ndarray, options: DuplicateOptions
) -> list[File]:
    """Return the files of the ``chosen`` candidates. Warn about and skip those that are missing or changed."""
    rows, contents = candidates.rows[chosen], candidates.contents[chosen].tolist()
    described, files = catalogue.describe(rows)[0], []
    forget_lookups()
    search, photos = uuid.uuid4().hex, [_indexed(facts, catalogue.snapshot.listings) for facts in described]
    states = run_in_workers(inspect, [(photo, search) for photo in photos])
    with progress_bar("checking files", len(rows), options.progress) as bar:
        columns = described, photos, contents, catalogue.answers_at(rows), states
        for facts, photo, content, answers, state in zip(*columns, strict=True):
            bar.update()
            if isinstance(state, Problem):
                warn(facts.image, state.reason)
            else:
                files.append(File(facts, photo, content, state, state.entries | answer_entries(answers), options))
    # A filter may have hidden a link to a candidate, or a row that names it, which must not be left dangling.
    others = np.isin(candidates.hash_starts, candidates.hash_starts[rows]) & catalogue.usable
    others[rows] = False
    mark_other_names(files, _locations(catalogue, np.flatnonzero(others)))
    return files


def mark_other_names(files: list[File], hidden: list[str]) -> None:
    """Note which files share their identity with another of them, or with one of the paths or URLs ``hidden``."""
    join_mounts(files)
    names = Counter(file.identity for file in files)
    names.update(status.identity if (status := Status.of(name)) else name for name in hidden)
    for file in files:
        file.has_other_names = names[file.identity] > 1


def _indexed(facts: RowFields, listings: Listings) -> Indexed:
    """Return what a worker needs to read the photo and verify its content."""
    is_found_here = is_in_memory(facts.image) or _is_table_row(facts.image)
    source = Source.of_file(facts.image, listings) if is_found_here else None
    return Indexed(facts.image, facts.content_hash, source, listings.options)


def _is_table_row(image: str) -> bool:
    parts = split_member_path(image)
    return parts is not None and is_table(parts[0])


def _locations(catalogue: Catalogue, rows: np.ndarray) -> list[str]:
    """Return the names of those rows that have files, and the paths and URLs that tables' rows among them name."""
    images = [facts.image for facts in catalogue.describe(rows)[0] if facts.root is not None]
    sources = [(Source.of_file(image, catalogue.snapshot.listings),) for image in images if _is_table_row(image)]
    named = run_in_workers(named_in_worker, sources) if sources else ()
    return images + [location for location in named if isinstance(location, str)]


def join_mounts(files: list[File]) -> None:
    """Give one identity to a file that is seen through two mounts, such as a share that is mounted twice.

    Its device numbers then differ, but its name and times do not, and no copy can have the same change time.
    """
    first: dict[Hashable, File] = {}
    for file in files:
        if status := file.state.status:
            name = os.path.basename(os.path.realpath(file.location))
            earlier = first.setdefault((file.content, name, status.modified_ns, status.changed_ns), file)
            if earlier.state.status and earlier.state.status.device != status.device:
                file.identity = earlier.identity
