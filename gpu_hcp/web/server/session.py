"""The index that is served, always at its latest generation, for requests on any thread."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gpu_hcp.collection import Index
from gpu_hcp.index.locks import is_locked
from gpu_hcp.model.model import Model
from gpu_hcp.search.browsing import confident_counts
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.finding import Duplicate
from gpu_hcp.search.query import Query

REMEMBERED = 10_000
_Result = TypeVar("_Result")


class Session:
    """One ``Index``, and so one model, serves all but the search for duplicates, which would keep others waiting."""

    def __init__(self, folder: Path, device: str, read_only: bool) -> None:
        self.folder, self.read_only = folder, read_only
        self._index, self._lock = Index.open(folder, device, verify=False), threading.RLock()
        self._shown: OrderedDict[str, str | None] = OrderedDict()
        self._totals: np.ndarray | None = None
        self._generation, self._comparing = self._index.generation, threading.Lock()
        self._duplicates = lru_cache(2)(self._find_duplicates)

    @contextmanager
    def latest(self) -> Iterator[Index]:
        with self._lock:
            self._index.refresh()
            if self._index.generation != self._generation:
                self._generation, self._totals = self._index.generation, None
                self._shown.clear()
            yield self._index

    def ask(self, question: Callable[[Catalogue, Model], _Result]) -> _Result:
        with self.latest() as index:
            return index.ask(question)

    def state(self) -> dict[str, Any]:
        with self.latest() as index:
            spec = index.model.spec
            return {
                "name": self.folder.name,
                "generation": index.generation,
                "images": len(index),
                "roots": index.roots,
                "locked": is_locked(self.folder),
                "damage": index.damage,
                "reads_text": bool(spec and spec.reads_text),
                "teachable": spec is not None,
                "read_only": self.read_only,
                "taught": index.model.lessons(),
            }

    def totals(self, catalogue: Catalogue, model: Model) -> np.ndarray:
        """Each concept's photos. For a question that is being asked."""
        if self._totals is None or len(self._totals) != len(model.concepts):
            self._totals = confident_counts(catalogue, model, catalogue.usable)
        return self._totals

    def remember(self, photos: Iterable[Any]) -> None:
        """Their pictures will be asked for next, and need no search of the index then."""
        with self._lock:
            self._shown.update((photo.image, photo.content_hash) for photo in photos)
            while len(self._shown) > REMEMBERED:
                self._shown.popitem(last=False)

    def content_of(self, image: str) -> str | None:
        """The hash of a photo that the index holds."""

        def look_up(catalogue: Catalogue, _: Model) -> None:
            self.remember(catalogue.describe(np.array(list(catalogue.rows_at({image}).values()), int))[0])

        with self.latest() as index:
            if image not in self._shown:
                index.ask(look_up)
            return self._shown.get(image)

    def duplicates(self, query: Query) -> list[Duplicate]:
        with self.latest() as index:
            generation = index.generation
        with self._comparing:
            found, versions = self._duplicates(query, generation)
            # The user may have acted on the groups, and a copy is needed once the kept file has gone.
            if versions != _versions_of(found):
                self._duplicates.cache_clear()
                found, _ = self._duplicates(query, generation)
            return found

    def _find_duplicates(self, query: Query, generation: int) -> tuple[list[Duplicate], list[object]]:
        found = Index.open(self.folder, verify=False).duplicates(**query.filters())
        return found, _versions_of(found)


def _versions_of(photos: list[Duplicate]) -> list[object]:
    """Return values that change when one of the local files does, or when a sidecar appears beside one."""
    from gpu_hcp.search.duplicates.inspection import Status  # It needs SciPy, which the server starts without.

    images = [photo.image for photo in photos]
    return [Status.of(path) for path in (*images, *dict.fromkeys(map(os.path.dirname, images)))]
