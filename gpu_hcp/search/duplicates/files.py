"""Checks the candidates' files on storage: which are unchanged, and which are several names of one file."""

import logging
import os
import uuid
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from gpu_hcp.core.progress import progress_bar
from gpu_hcp.core.urls import is_in_memory
from gpu_hcp.index.schema import RowFields
from gpu_hcp.readers.batch import Problem
from gpu_hcp.readers.sources import Source
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.candidates import Candidates
from gpu_hcp.search.duplicates.inspection import Indexed, Inspection, Status, inspect
from gpu_hcp.search.duplicates.metadata import Entry
from gpu_hcp.search.duplicates.options import DuplicateOptions
from gpu_hcp.search.duplicates.workers import run_in_workers


@dataclass(eq=False)
class File:
    """An index row whose file still has the content that was indexed."""

    facts: RowFields
    content: int
    state: Inspection
    entries: frozenset[Entry]
    """Its metadata, and the user's answers about it in the index."""
    preference: int
    identity: Hashable
    """A key that is equal for all names of one file."""
    has_other_names: bool = False

    @property
    def image(self) -> str:
        return self.facts.image

    def is_unchanged(self) -> bool:
        """Return whether a local file is still as it was when it was read."""
        return self.state.status is None or Status.of(self.image) == self.state.status


def indexed(facts: RowFields) -> Indexed:
    """Return what a worker needs to read the photo and verify its content."""
    return Indexed(facts.image, facts.content_hash, Source.of_file(facts.image) if is_in_memory(facts.image) else None)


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
    search = uuid.uuid4().hex
    states = run_in_workers(inspect, [(indexed(facts), search) for facts in described])
    with progress_bar("checking files", len(rows), options.progress) as bar:
        for facts, content, answers, state in zip(described, contents, catalogue.answers_at(rows), states, strict=True):
            bar.update()
            if isinstance(state, Problem):
                warn(facts.image, state.reason)
                continue
            answered = {Entry("an answer of yours", str(answer), concept) for concept, answer in answers.items()}
            identity = state.status.identity if state.status else facts.image
            files.append(
                File(facts, content, state, state.entries | answered, options.preference(facts.image), identity)
            )
    _join_mounts(files)
    # A filter may have hidden a link to a candidate, which must not be left dangling.
    others = np.isin(candidates.hash_starts, candidates.hash_starts[rows]) & catalogue.usable
    others[rows] = False
    statuses = (Status.of(facts.image) for facts in catalogue.describe(np.flatnonzero(others))[0])
    names = Counter([*(file.identity for file in files), *(status.identity for status in statuses if status)])
    for file in files:
        file.has_other_names = names[file.identity] > 1
    return files


def _join_mounts(files: list[File]) -> None:
    """Give one identity to a file that is seen through two mounts, such as a share that is mounted twice.

    Its device numbers then differ, but its name and times do not, and no copy can have the same change time.
    """
    first: dict[Hashable, File] = {}
    for file in files:
        if status := file.state.status:
            name = os.path.basename(os.path.realpath(file.image))
            earlier = first.setdefault((file.content, name, status.modified_ns, status.changed_ns), file)
            if earlier.state.status and earlier.state.status.device != status.device:
                file.identity = earlier.identity
