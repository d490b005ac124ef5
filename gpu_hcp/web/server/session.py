"""Gives requests on any thread access to the served index, always at its latest generation."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gpu_hcp.collection import Index
from gpu_hcp.export.terminal import printable
from gpu_hcp.index.locks import is_locked
from gpu_hcp.index.schema import RowFields
from gpu_hcp.model.model import Model
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.search.browsing import confident_counts
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.finding import Duplicate
from gpu_hcp.search.query import ADVICE_LOGGER, Query
from gpu_hcp.web.server.messages import image_of, not_indexed, summary_of

if TYPE_CHECKING:
    from gpu_hcp.web.server.overview import Overview

MAX_CACHED_HASHES = 10_000
SUGGESTED_ROOTS = 200
_Result = TypeVar("_Result")


class Session:
    """The served index, with caches that are cleared when it changes.

    One ``Index``, and so one model, serves all requests in turn. Only the overview and the search for duplicates open
    another, since they would keep the other requests waiting.
    """

    def __init__(self, folder: Path, device: str, read_only: bool) -> None:
        self.folder, self.read_only = folder, read_only
        self._index, self._lock = Index.open(folder, device, verify=False), threading.RLock()
        self._content_hashes: OrderedDict[str, str] = OrderedDict()
        self._totals: np.ndarray | None = None
        self._generation, self._duplicates_lock = self._index.generation, threading.Lock()
        self._duplicates = lru_cache(2)(self._find_duplicates)
        self._overview: tuple[int, Overview] | None = None
        self._overview_lock = threading.Lock()

    @property
    def listings(self) -> Listings:
        return self._index.listings

    @contextmanager
    def latest(self) -> Iterator[Index]:
        """Lock the index against other requests, refresh it, and yield it."""
        with self._lock:
            self._index.refresh()
            if self._index.generation != self._generation:
                self._generation, self._totals = self._index.generation, None
                self._content_hashes.clear()
            yield self._index

    def ask(self, question: Callable[[Catalogue, Model], _Result]) -> _Result:
        """Call ``question`` with the latest catalogue and model, and return its result."""
        with self.latest() as index:
            return index.ask(question)

    def state(self) -> dict[str, Any]:
        """Return the description of the index that the page polls for."""
        with self.latest() as index:
            spec = index.model.spec
            return {
                "name": self.folder.name,
                "generation": index.generation,
                "images": len(index),
                "roots": list(map(printable, index.roots[:SUGGESTED_ROOTS])),
                "flags": index.model.flags,
                "locked": is_locked(self.folder),
                "damage": index.damage,
                "reads_text": bool(spec and spec.reads_text),
                "teachable": spec is not None,
                "read_only": self.read_only,
                "taught": index.model.taught_summary(),
            }

    def totals(self, catalogue: Catalogue, model: Model) -> np.ndarray:
        """Return int [concepts]: how many photos reach each concept's threshold. Call it only from within ``ask``."""
        if self._totals is None or len(self._totals) != len(model.concepts):
            self._totals = confident_counts(catalogue, model, catalogue.usable)
        return self._totals

    @contextmanager
    def advice(self) -> Iterator[list[str]]:
        """Collect the warnings about a query, which are for the page to show. Call it only from within ``latest``."""
        messages, thread = list[str](), threading.get_ident()

        def collect(record: logging.LogRecord) -> bool:
            if record.thread == thread:
                messages.append(record.getMessage())
            return False

        logging.getLogger(ADVICE_LOGGER).addFilter(collect)
        try:
            yield messages
        finally:
            logging.getLogger(ADVICE_LOGGER).removeFilter(collect)

    def summaries(self, photos: Sequence[RowFields], indexed: bool = True) -> list[dict[str, Any]]:
        """Describe photos for their cards. If they are ``indexed``, requests for their pictures will need no lookup."""
        self._remember(photos if indexed else ())
        return list(map(summary_of, photos))

    def indexed_photo(self, photo_id: str) -> tuple[str, str]:
        """Return a photo's name and content hash, which is empty if it has no file. Raise HTTPException if unknown."""
        image = image_of(photo_id)

        def look_up(catalogue: Catalogue, _: Model) -> None:
            self._remember(catalogue.describe(np.array(list(catalogue.rows_at({image}).values()), int))[0])

        with self.latest() as index:
            if image not in self._content_hashes:
                index.ask(look_up)
            if image not in self._content_hashes:
                raise not_indexed()
            return image, self._content_hashes[image]

    def _remember(self, photos: Iterable[RowFields]) -> None:
        with self._lock:
            self._content_hashes.update((photo.image, photo.content_hash or "") for photo in photos)
            while len(self._content_hashes) > MAX_CACHED_HASHES:
                self._content_hashes.popitem(last=False)

    def ask_overview(self, question: "Callable[[Overview], _Result]") -> _Result:
        """Call ``question`` with the overview of the latest commit, which is kept until the index changes."""
        from gpu_hcp.web.server.overview import Overview  # It needs SciPy, which the server starts without.

        def answer(catalogue: Catalogue, model: Model) -> _Result:
            generation = catalogue.snapshot.manifest.public_generation
            if self._overview is None or self._overview[0] != generation:
                self._overview = generation, Overview(catalogue, model)
            return question(self._overview[1])

        with self._overview_lock:
            return Index.open(self.folder, verify=False).ask(answer)

    def duplicates(self, query: Query) -> list[Duplicate]:
        """Return the duplicates among the photos that pass a query.

        They are cached until the index or their files change.
        """
        with self.latest() as index:
            generation = index.generation
        with self._duplicates_lock:
            found, versions = self._duplicates(query, generation)
            # The user may have deleted files meanwhile. Once a group's kept file is gone, one of its copies must be
            # kept.
            if versions != _versions_of(found):
                self._duplicates.cache_clear()
                found, _ = self._duplicates(query, generation)
            return found

    def _find_duplicates(self, query: Query, generation: int) -> tuple[list[Duplicate], list[object]]:
        """Search for duplicates. ``generation`` serves only as a part of the cache's key."""
        found = Index.open(self.folder, verify=False).duplicates(**query.filters())
        return found, _versions_of(found)


def _versions_of(photos: list[Duplicate]) -> list[object]:
    """Return values that change when one of the local files does, or when a sidecar appears beside one."""
    from gpu_hcp.search.duplicates.inspection import Status  # It needs SciPy, which the server starts without.

    images = [photo.image for photo in photos]
    return [Status.of(path) for path in (*images, *dict.fromkeys(map(os.path.dirname, images)))]
