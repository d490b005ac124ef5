"""Reads what all parts of a report need: the photos that pass its filters, their tags, and which are exact copies."""

import os
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

from gpu_hcp.index.columns import PLACE, Rows
from gpu_hcp.index.schema import FIELD_COLUMNS
from gpu_hcp.index.tags import TAG_COLUMNS, all_tags
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.filtering import select
from gpu_hcp.search.query import Query

MAX_SAMPLE = 50_000
"""Themes and differences are found in a random sample of at most this many photos."""


@dataclass(frozen=True, eq=False)
class Photos:
    """The photos of one index that a report is about. Rows are numbered as they are in the ``catalogue``."""

    query: Query
    catalogue: Catalogue
    model: Model
    allowed: np.ndarray
    """bool [rows]: which rows pass the filters."""
    tags: csr_array
    """float32 [rows, V]: the scores that reach their thresholds, with the user's answers applied.

    A row that is not ``allowed`` has none.
    """
    keys: np.ndarray
    """uint64 [rows]: a hash of each allowed row, which is equal for exact copies."""
    distinct: np.ndarray
    """One allowed row for each of the ``keys``, in their order.

    Its beginning is therefore a random sample, which depends neither on copies nor on the order of indexing.
    """

    @classmethod
    def of(cls, query: Query, catalogue: Catalogue, model: Model) -> "Photos":
        """Read the photos that pass the query.

        Every column that a report uses is checked first, so that all its parts leave out the same damaged rows.
        """
        for name in (*FIELD_COLUMNS, *TAG_COLUMNS, "embedding"):
            catalogue.verify(name)
        allowed = select(query, catalogue, model).allowed
        keys = np.zeros(len(catalogue), np.uint64)
        for numbers, rows in catalogue.scan([*PLACE, "content_hash"], allowed):
            keys[numbers] = _content_keys(rows)
        distinct = np.flatnonzero(allowed)[np.unique(keys[allowed], return_index=True)[1]]
        return cls(query, catalogue, model, allowed, _confident_tags(catalogue, model, allowed), keys, distinct)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.allowed))

    @property
    def folder(self) -> str:
        """The absolute path of the index."""
        return os.path.abspath(self.catalogue.snapshot.folder)

    @property
    def generation(self) -> int:
        return self.catalogue.snapshot.manifest.public_generation

    def concept_counts(self) -> np.ndarray:
        """Return int64 [V]: how many photos have each concept."""
        counts = np.zeros(self.tags.shape[1], np.int64)
        np.add.at(counts, self.tags.indices, 1)  # bincount would copy all the tags to 64 bits.
        return counts

    def sample(self) -> np.ndarray:
        """Return the rows of a random sample of distinct photos, in random order."""
        return self.distinct[:MAX_SAMPLE]

    def tagged_with(self, concepts: list[int]) -> np.ndarray:
        """Return bool [rows]: which rows have all of the concepts."""
        return self.allowed & (np.diff(self.tags[:, concepts].indptr) == len(concepts))


def _confident_tags(catalogue: Catalogue, model: Model, allowed: np.ndarray) -> csr_array:
    lengths = np.zeros(len(catalogue), np.int64)
    concepts, scores = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
    for numbers, rows in catalogue.scan(TAG_COLUMNS, allowed):
        owner, concept, score = all_tags(rows)
        confident = score >= model.thresholds[concept]
        lengths[numbers] = np.bincount(owner[confident], minlength=len(rows))
        concepts.append(concept[confident].astype(np.int32))
        scores.append(score[confident])
    # SciPy widens the concepts to the type of the offsets.
    starts = np.append(0, lengths.cumsum()).astype(np.int32 if lengths.sum() < 2**31 else np.int64)
    return csr_array((np.concatenate(scores), np.concatenate(concepts), starts), (len(catalogue), len(model.concepts)))


def _content_keys(rows: Rows) -> np.ndarray:
    """Return uint64 [rows]: the start of each row's content hash, or a hash of its name if it has no content."""
    keys = np.zeros(len(rows), np.uint64)
    if "content_hash" in rows:
        keys[:] = np.ascontiguousarray(rows.content_hash).view("<u8")[:, 0]
    if len(unhashed := np.flatnonzero(keys == 0)):
        keys[unhashed] = [xxh3_64_intdigest(os.fsencode(name)) for name in rows[unhashed].images()]
    return keys
