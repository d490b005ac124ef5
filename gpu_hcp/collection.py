"""The index as its users see it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import StorageError, UsageError
from gpu_hcp.index import edits
from gpu_hcp.index.cluster import RayExecutor, check_ray
from gpu_hcp.index.executor import Executor, LocalExecutor
from gpu_hcp.index.folder import DamagedFileError, create_folder, fetch, locked, problems_with, sweep
from gpu_hcp.index.manifest import Manifest, read_manifest
from gpu_hcp.index.shard import KEPT_SCORES, Shard
from gpu_hcp.index.update import Update, Updater
from gpu_hcp.io.files import StrPath
from gpu_hcp.io.images import Finder
from gpu_hcp.methods.embedding.boxes import Box
from gpu_hcp.model.annotation import Tag
from gpu_hcp.model.model import Images, Model, check_choice
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.request import Hit, Request, unusable_query

if TYPE_CHECKING:
    from gpu_hcp.model.choice import TagChoice

_Result = TypeVar("_Result")
Words = str | Iterable[str]


@dataclass(frozen=True)
class IndexedPhoto:
    """``image`` is absolute: ``path`` joined to ``root``. Tags are best first."""

    image: str
    tags: list[Tag]
    root: str | None
    path: str
    content_hash: str | None
    boxes: list[Box] | None = None
    size: tuple[int, int] | None = None
    """As an ``Annotation``'s."""


class Index:
    """A folder of tagged photos that can be searched. Get one from ``create`` or ``open``.

    It shows the rows as they were when it was opened or last changed, whatever other processes write.
    """

    def __init__(self, folder: Path, manifest: Manifest, device: str, model: Model | None = None) -> None:
        self._folder, self._manifest, self._device, self._model = folder, manifest, device, model
        self._catalogue: Catalogue | None = None

    @classmethod
    def create(cls, path: StrPath, model: Model) -> "Index":
        """Makes an empty index, which keeps its own copy of ``model``, in a new or empty folder."""
        folder = Path(path).absolute()
        return cls(folder, create_folder(folder, model.to_bytes()), model.device_name, model)

    @classmethod
    def open(cls, path: StrPath, device: str = "auto", *, verify: bool = True) -> "Index":
        """With ``verify=False`` a file is checked only when it is used, and ``update`` can repair shards."""
        folder = Path(path).absolute()
        index = cls(folder, read_manifest(folder), device)
        if verify:
            index._consistently(index._check_files)
        return index

    @property
    def model(self) -> Model:
        if self._model is None:
            content = self._consistently(lambda: fetch(self._folder, self._manifest.model))
            self._model = Model.from_bytes(content, str(self._folder / self._manifest.model.name), self._device)
        return self._model

    def __len__(self) -> int:
        return sum(entry.live_images for entry in self._manifest.shards)

    def update(
        self,
        images: StrPath | Iterable[StrPath],
        *,
        prune: bool = False,
        retry_failed: bool = False,
        relocate: tuple[StrPath, StrPath] | None = None,
        executor: str = "local",
        ray_address: str | None = None,
        batch_size: int | None = None,
        workers: int | None = None,
        progress: bool = False,
    ) -> Update:
        """Takes in new, edited and moved photos. Work is committed as it goes, and on any exception."""
        check_choice("executor", executor, ("local", "ray"))
        if executor == "ray":
            check_ray(self._device)
        elif ray_address is not None:
            raise UsageError("a Ray address needs --executor ray")

        def scoring(total: int) -> Executor:
            if executor == "ray":
                return RayExecutor(self._folder, self.model, self._device, batch_size, workers, ray_address, total)
            return LocalExecutor(self._folder, self.model, batch_size, workers)

        finder = Finder(images, exclude=[self._folder])
        with self._writing():
            manifest = self._manifest if relocate is None else edits.relocated(self._manifest, *relocate)
            updater = Updater(self._folder, manifest, scoring)
            return updater.run(finder, prune, retry_failed, manifest != self._manifest, progress)

    def add_signatures(self, names: Iterable[str], scores: ArrayLike, *, concepts: Sequence[str] | None = None) -> None:
        """Indexes scores [n, V] made elsewhere, as they are. A known name's row is replaced."""
        model = self.model
        checked = model.check_scores(scores, concepts)
        with self._writing():
            self._check_concepts(model)
            edits.add_named(self._folder, self._manifest, _listed(names), checked, self.model)

    def rescore(self, model: Model, *, progress: bool = False) -> None:
        """Applies another model to all rows at once, or to none. It reads the photos only if the model needs them."""
        with self._writing():
            if model.fingerprint != self._manifest.model.sha256:
                edits.rescore(self._folder, self._manifest, self.model, model, progress)

    def search(
        self,
        *,
        like: Images | None = None,
        signature: ArrayLike | None = None,
        text: Words | None = None,
        with_concepts: Words = (),
        without_concepts: Words = (),
        min_score: float | None = None,
        top: int | None = 10,
        metric: str | None = None,
    ) -> list[Hit]:
        """The ``top`` best photos (None: all) for each query, nearest first, ties by ``image``.

        Several photos, texts or rows of scores [queries, V] are searched as one batch, and their hits follow
        each other. ``metric`` is ``emd`` by default, and ``cosine`` for a text.
        """
        photos, scores = None if like is None else list(Finder(like)), None
        if signature is not None:
            scores = self.model.check_scores(_as_rows(signature))
        filters = _listed(with_concepts), _listed(without_concepts)
        request = Request(photos, scores, _listed(() if text is None else text), *filters, min_score, top, metric)
        hits = self.answer(request)
        if request.failures:
            raise unusable_query(request.failures[0])
        return hits

    def answer(self, request: Request) -> list[Hit]:
        first_model = self.model

        def attempt() -> list[Hit]:
            model = self.model
            if request.scores is not None:
                self._check_concepts(first_model)
            if self._catalogue is None:
                self._catalogue = Catalogue(self._shards(), len(model.concepts))
            return request.answer(self._catalogue, model)

        return self._consistently(attempt)

    def annotations(self, top: int = 5, *, confident: bool = False, boxes: bool = False) -> Iterator[IndexedPhoto]:
        """Streams each photo's ``top`` tags or, if ``confident``, all that reach their thresholds."""
        choice = self.model.tag_choice(top, confident)
        if boxes:
            self.model.check_finds_boxes()
        if min(top, len(self.model.concepts)) > KEPT_SCORES and not confident:
            raise UsageError(
                f"{self._folder} keeps each photo's {KEPT_SCORES} best scores, so it cannot give {top}. "
                "Ask for fewer, or use annotate"
            )
        return self._annotations(self._shards(), self.model, choice, boxes)

    def info(self) -> dict[str, Any]:
        failures = self._consistently(lambda: [row for shard in self._shards() for row in shard.failures()])
        model, shards = self.model.info(), self._manifest.shards
        return {
            "images": len(self),
            "failed": [failure._asdict() for failure in sorted(failures)],
            "format_version": self._manifest.format_version,
            "calibrated": model["calibrated"],
            "shards": len(shards),
            "roots": sorted({root for entry in shards for root in entry.roots if root is not None}),
            "model": model,
        }

    def verify(self) -> list[str]:
        """Reads every file of the latest generation; one message for each that is damaged or missing."""
        self._reload()
        problems = list(map(str, problems_with(self._folder, self._manifest.files)))
        return self.verify() if problems and self._reload() else problems

    def _annotations(
        self, shards: Iterator[Shard], model: Model, choice: "TagChoice", boxes: bool
    ) -> Iterator[IndexedPhoto]:
        names = np.array(model.concepts, object)
        try:
            for shard in shards:
                rows, concepts = shard.live_images, shard.columns["concept"]
                entries, counts = _chosen(shard, choice)
                tags = map(Tag, names[concepts[entries]], shard.columns["score"][entries].tolist())
                ends = counts.cumsum().tolist()
                for row, (image, *place), count, end in zip(
                    rows, shard.places(rows), counts.tolist(), ends, strict=True
                ):
                    photo = IndexedPhoto(image, list(islice(tags, count)), *place)  # type: ignore[arg-type]
                    if boxes and shard.entry.regions is not None:
                        code, size = shard.regions["code"][row], tuple(shard.regions["dimensions"][row].tolist())
                        found = model.pipeline.boxes(code, concepts[entries[end - count : end]].tolist(), size)
                        photo = replace(photo, boxes=found, size=size)
                    yield photo
        except DamagedFileError:
            # Rows have been handed out already, so starting again is the caller's decision.
            if self._reload():
                raise StorageError(f"{self._folder} was rewritten while it was read. Try again") from None
            raise

    def _shards(self) -> Iterator[Shard]:
        return (Shard(self._folder, entry) for entry in self._manifest.shards)

    def _check_files(self) -> None:
        for problem in problems_with(self._folder, self._manifest.files):
            raise problem

    def _check_concepts(self, earlier: Model) -> None:
        if earlier.concepts != self.model.concepts:
            raise StorageError(f"{self._folder} has been rescored with other concepts. Give scores for those")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with locked(self._folder):
            self._reload()
            # Shards replaced in this run stay until the next one, for readers that began before it.
            sweep(self._folder, keep=self._manifest.files)
            try:
                yield
            finally:
                self._reload()

    def _consistently(self, read: Callable[[], _Result]) -> _Result:
        """Readers take no lock. One that misses a replaced file starts again from the newer manifest."""
        while True:
            try:
                return read()
            except DamagedFileError:
                if not self._reload():
                    raise

    def _reload(self) -> bool:
        """Moves to the latest generation; False if that is the one already shown."""
        manifest = read_manifest(self._folder)
        if manifest == self._manifest:
            return False
        if manifest.model != self._manifest.model:
            self._model = None
        self._manifest, self._catalogue = manifest, None
        return True


def _chosen(shard: Shard, choice: "TagChoice") -> tuple[np.ndarray, np.ndarray]:
    """The live rows' tags as entries of the shard's scores, row after row, and each row's number of them."""
    rows, concepts, scores = shard.live_images, shard.columns["concept"], shard.columns["score"]
    if choice.confident:
        owners = np.repeat(np.arange(shard.entry.images), shard.columns["score_count"])
        entries = np.flatnonzero(choice.kept(concepts, scores) & np.isin(owners, rows))
        return entries, np.bincount(owners[entries], minlength=shard.entry.images)[rows]
    best = shard.best_entries(rows, choice.width)
    kept = choice.kept(concepts[best], scores[best])
    return best[kept], kept.sum(1)


def _listed(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _as_rows(scores: Any) -> Any:
    if hasattr(scores, "ndim"):
        return scores[None] if scores.ndim == 1 else scores
    return scores if isinstance(scores, Sequence) and scores and np.ndim(scores[0]) else [scores]
