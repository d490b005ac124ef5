"""The index as its users see it."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError, StorageError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.index.answers import Answer, with_examples_of
from gpu_hcp.index.cluster import RayExecutor, check_ray
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.executor import Executor, LocalExecutor
from gpu_hcp.index.facts import FACT_COLUMNS
from gpu_hcp.index.folder import LISTINGS, create_folder, folder_named
from gpu_hcp.index.locks import ReaderMark, locked
from gpu_hcp.index.manifest import Kind, Manifest
from gpu_hcp.index.migration import up_to_date
from gpu_hcp.index.mirrored import LostFileError
from gpu_hcp.index.named import add_named, check_named
from gpu_hcp.index.parts import part_for, progress_of, working_on
from gpu_hcp.index.photos import IndexedPhoto, check_keeps, photos_in, tag_columns
from gpu_hcp.index.plan import Choices
from gpu_hcp.index.rescoring import rescore
from gpu_hcp.index.segment import DamageError
from gpu_hcp.index.snapshot import ReplacedError, Snapshot
from gpu_hcp.index.update import Update, Updater
from gpu_hcp.index.writer import commit, ready_to_write
from gpu_hcp.io.images import Failure, Finder, Reading, Source
from gpu_hcp.io.images.contents import Listings
from gpu_hcp.io.images.parts import Part
from gpu_hcp.methods.embedding.boxes import Box
from gpu_hcp.methods.feature_names import MAX_REGIONS, REGIONS
from gpu_hcp.model.file import version_of
from gpu_hcp.model.model import Images, Model, check_choice, check_top
from gpu_hcp.model.scores import concept_columns
from gpu_hcp.model.taught import spellings, with_names
from gpu_hcp.search import held
from gpu_hcp.search.answered import AnswerOverlay
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.finding import Duplicate, DuplicateOptions, duplicates_in
from gpu_hcp.search.examples import sources_of
from gpu_hcp.search.filtering import select
from gpu_hcp.search.listing import Block, Listing
from gpu_hcp.search.query import Date, Filters, Query, Words, listed
from gpu_hcp.search.request import Hit, Request, unusable_query

if TYPE_CHECKING:
    import pyarrow

    from gpu_hcp.teaching.reports import StoredAnswer, Tagging, Teaching

_Result = TypeVar("_Result")


class Index:
    """A folder of tagged photos that can be searched. Get one from ``create`` or ``open``.

    It shows the rows as they were when it was opened or last changed, whatever other processes write.
    """

    def __init__(self, folder: Path, device: str, snapshot: Snapshot | None = None, model: Model | None = None) -> None:
        self._folder, self._device, self._model, self._mark = folder, device, model, ReaderMark(folder)
        self._snapshot = snapshot or Snapshot.latest(folder)
        self._view: tuple[Catalogue, Model] | None = None
        self._earlier_model: Model | None = None
        self._reported: set[str] = set()

    @classmethod
    def create(cls, path: StrPath, model: Model, *, regions: int | None = None) -> "Index":
        """Makes an empty index, which keeps its own copy of ``model``, in a new or empty folder."""
        folder = folder_named(path)
        manifest = create_folder(folder, model.to_bytes(), _checked_regions(regions, REGIONS))
        return cls(folder, model.device_name, Snapshot(folder, manifest), model)

    @classmethod
    def open(cls, path: StrPath, device: str = "auto", *, verify: bool | None = None) -> "Index":
        """Damage is an error if ``verify`` finds it: in any file, or by default in one changed since the commit.

        With ``verify=False``, a damaged block costs only its own rows, and ``update`` repairs it.
        """
        index = cls(folder_named(path), device)
        if verify is not False:
            for problem in index._check(every_file=bool(verify)):
                raise StorageError(problem)
        return index

    @classmethod
    def merge(cls, indexes: Iterable[StrPath], path: StrPath, *, progress: bool = False) -> "Index":
        """Joins indexes of one model in a new or empty folder. Of a job's parts, all must be given."""
        from gpu_hcp.index.merging import merge
        from gpu_hcp.teaching.relearning import Origin, carried_over

        if not (parts := [cls.open(each, verify=False) for each in listed(indexes)]):
            raise UsageError("give the indexes to merge")
        snapshots = [part._snapshot for part in parts]

        def with_answers(merged: Snapshot, models: Sequence[Model]) -> Manifest:
            taught_differently = len({model.fingerprint for model in models}) > 1
            return carried_over(merged, list(map(Origin, snapshots, models)), models[0], taught_differently, progress)

        merge(snapshots, folder_named(path), with_answers, progress)
        for part in parts:
            part._report_damage()
        return cls.open(path, verify=False)

    @classmethod
    def unwritten(cls, path: StrPath) -> "Index":
        """What a dry run compares with where there is no index yet."""
        return cls(folder_named(path), "auto", Snapshot.unwritten(folder_named(path)))

    @property
    def model(self) -> Model:
        if self._model is None:
            content = self._consistently(lambda: self._snapshot.model_bytes())
            self._model = Model.from_bytes(content, str(self._model_file), self._device, self._earlier_model)
        return self._model

    @property
    def model_format(self) -> int | None:
        """With no more than the model's first bytes read."""
        return version_of(self._model_file)

    @property
    def generation(self) -> int:
        """Of the rows that it shows."""
        return self._snapshot.manifest.public_generation

    @property
    def regions(self) -> int:
        return self._snapshot.manifest.regions

    @property
    def roots(self) -> list[str]:
        entries = (entry for entry in self._snapshot.manifest.segments if entry.kind is not Kind.REMOVALS)
        return sorted({root for entry in entries for root in entry.roots if root is not None})

    @property
    def damage(self) -> list[str]:
        """A message for each damaged file that has been met so far."""
        return self._snapshot.problems()

    def __len__(self) -> int:
        return self._snapshot.manifest.count(Kind.PHOTOS)

    def update(
        self,
        images: StrPath | Iterable[StrPath],
        *,
        prune: bool = False,
        max_prune: float | None = None,
        prune_excluded: bool = False,
        retry_failed: bool = False,
        relocate: tuple[StrPath, StrPath] | None = None,
        exclude: Words = (),
        shard: str | tuple[int, int] | None = None,
        on_ignored: Callable[[str, str], object] | None = None,
        dry_run: bool = False,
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
        if prune_excluded and not (exclude := listed(exclude)):
            raise UsageError("--prune-excluded removes the rows that --exclude matches. Give both")
        if max_prune is not None and not (isinstance(max_prune, Real) and 0 <= max_prune <= 1):
            raise UsageError(f"max_prune must be a share from 0 to 1, not {max_prune!r}")
        part, listings = None if shard is None else Part.given(shard), Listings(self._folder / LISTINGS, not dry_run)
        finder = Finder(images, self._folder, listed(exclude), on_ignored, listings=listings)
        choices = Choices(prune, max_prune, prune_excluded, retry_failed, progress, workers)
        reading = Reading(batch_size, workers)

        def scoring(total: int) -> Executor:
            if executor == "ray":
                return RayExecutor(self._folder, self.model, self._device, reading, ray_address, total)
            return LocalExecutor(self._folder, self.model, self.regions, reading)

        if dry_run:
            if self._snapshot.manifest.model.name:
                self._reload()
            finder.part = part_for(self._snapshot, part)
            return Updater(self._snapshot, finder, choices, relocate).preview()
        with self._writing(report=False) as restored:
            finder.part = part_for(self._snapshot, part)
            with working_on(self._folder, finder.part):
                update = Updater(self._snapshot, finder, choices, relocate).run(lambda: self.model, scoring)
        update.warnings[:0] = restored
        return update

    def add_signatures(self, names: Iterable[str], scores: ArrayLike, *, concepts: Sequence[str] | None = None) -> None:
        """Indexes scores [n, V] made elsewhere, as they are. A known name's row is replaced."""
        model, given = self.model, listed(names)
        check_named(given, checked := model.check_scores(scores, concepts))
        with self._writing():
            self._check_concepts(model)
            add_named(up_to_date(self._snapshot, False), given, checked, self.model)

    def rescore(self, model: Model, *, regions: int | None = None, progress: bool = False) -> None:
        """Applies another model to all rows at once, or to none. It reads the photos only if the model needs them.

        The user's answers stay, and taught concepts are learned anew from their examples.
        """
        from gpu_hcp.teaching.relearning import Origin, carried_over, check_teachable

        with self._writing():
            regions = _checked_regions(regions, self.regions)
            try:
                old: Model | None = self.model
            except LostFileError:
                old = None
            if old and regions == self.regions and model.fingerprint in (old.fingerprint, old.untaught.fingerprint):
                return
            if model.examples or (old and old.examples):
                check_teachable(model, "Forget them first, or use a model on a backbone")
            self._snapshot.answers  # noqa: B018  # If they are lost, that must stop the work before it starts.
            snapshot = self._snapshot

            def finish(rescored: Snapshot) -> Manifest:
                return carried_over(rescored, [Origin(snapshot, old)], model, relearn=True, progress=progress)

            rescore(snapshot, old.untaught if old else None, model.untaught, regions, progress, finish)

    def tag(
        self, concept: str, *, yes: Images = (), no: Images = (), undo: Images = (), progress: bool = False
    ) -> "Tagging":
        """Set a concept on just these indexed photos, or take it away. Nothing is learned.

        A ``yes`` also gives the broader concepts, and a ``no`` also takes away the narrower ones. ``undo`` takes back
        those photos' answers. The concept may be a new name.
        """
        from gpu_hcp.teaching.answering import NewAnswers, answered
        from gpu_hcp.teaching.reports import tagging_of

        if not (given := NewAnswers.of(concept, yes, no, undo, teaches=False)):
            raise UsageError(f"give photos that show {given.concept!r}, as yes, or that do not, as no")
        with self._writing():
            snapshot = up_to_date(self._snapshot, progress)
            commit(self._folder, snapshot.manifest, answered(snapshot, self.model, given, progress))
        done = tagging_of(given.concept, self._consistently(self._answers))
        if given.no and not done.yes:
            try:
                concept_columns([given.concept], self.model.concepts)
            except InputError as unknown:
                logging.getLogger("gpu_hcp").warning("gpu-hcp: the answer is stored, but %s", unknown)
        return done

    def teach(
        self,
        concept: str,
        *,
        yes: Images = (),
        no: Images = (),
        undo: Images = (),
        forget: bool = False,
        progress: bool = False,
    ) -> "Teaching":
        """Add or correct a concept by examples, in all rows at once or in none.

        Examples accumulate. ``undo`` takes back those photos' answers, and ``forget`` all of the concept's examples.
        """
        from gpu_hcp.teaching.answering import NewAnswers, answered, forgotten
        from gpu_hcp.teaching.relearning import check_teachable
        from gpu_hcp.teaching.reports import teaching_of

        given = NewAnswers.of(concept, yes, no, undo, teaches=True)
        if forget and given:
            raise UsageError("forgetting a concept takes no examples. Forget it first, and then teach it anew")
        if forget or given:
            with self._writing():
                if forget or given.yes or given.no:
                    check_teachable(self.model, "Give the index a preset with gpu-hcp rescore, or use gpu-hcp tag")
                if forget:
                    changed = forgotten(snapshot := self._snapshot, self.model, given.concept)
                else:
                    snapshot = up_to_date(self._snapshot, progress)
                    changed = answered(snapshot, self.model, given, progress)
                commit(self._folder, snapshot.manifest, changed)
        elif given.concept not in self.model.examples:
            raise UsageError(f"give photos that show {given.concept!r}, as yes, and any that do not, as no")
        return self.ask(partial(teaching_of, given.concept))

    def answers(self, concept: str | None = None) -> "list[StoredAnswer]":
        """List the answers that ``tag`` and ``teach`` have stored about a concept, or about all, oldest first."""
        from gpu_hcp.teaching.answering import checked_name
        from gpu_hcp.teaching.reports import stored_answers

        name = None if concept is None else checked_name(concept)
        return self.ask(lambda catalogue, _: stored_answers(self._answers(), name, catalogue))

    def spellings(self) -> dict[str, str]:
        """For sidecars: how the user wrote the concepts, where that is not their name."""
        return self.ask(lambda _, model: spellings(model))

    def least_sure(self, concept: str, top: int = 20, **filters: Unpack[Filters]) -> list[Hit]:
        """The photos with no answer yet whose scores lie nearest to the concept's threshold: those to teach it by."""
        from gpu_hcp.teaching.doubts import least_sure

        check_top(top)
        return self.ask(partial(least_sure, concept, top, Query.of(**filters)))

    def search(
        self,
        *,
        like: Images | None = None,
        signature: ArrayLike | None = None,
        text: Words | None = None,
        box: Box | None = None,
        top: int | None = 10,
        metric: str | None = None,
        with_concepts: Words = (),
        without_concepts: Words = (),
        min_score: float | None = None,
        under: StrPath | Iterable[StrPath] | None = None,
        taken_from: Date | None = None,
        taken_to: Date | None = None,
    ) -> list[Hit]:
        """The ``top`` best photos (None: all) for each query, nearest first, ties by ``image``.

        Several photos, texts or rows of scores [queries, V] are searched as one batch, and their hits follow
        each other. ``metric`` is ``emd`` by default, and for a text ``regions`` if the index has any.
        """
        photos, scores = None if like is None else sources_of(like), None
        if signature is not None:
            scores = self.model.check_scores(_as_rows(signature))
        query = Query.of(with_concepts, without_concepts, min_score, under, taken_from, taken_to)
        request = Request(query, photos, scores, listed(text), top, metric, box)
        hits = self.answer(request)
        if request.failures:
            raise unusable_query(request.failures[0])
        return hits

    def answer(self, request: Request) -> list[Hit]:
        first_model = self.model

        def attempt(catalogue: Catalogue, model: Model) -> list[Hit]:
            if request.scores is not None:
                self._check_concepts(first_model)
            return request.answer(catalogue, model)

        return self.ask(attempt)

    def duplicates(
        self,
        max_distance: float | None = None,
        *,
        prefer: StrPath | Iterable[StrPath] = (),
        similar: bool = False,
        progress: bool = False,
        **filters: Unpack[Filters],
    ) -> list[Duplicate]:
        """Return the photos that are copies of each other, group after group.

        A photo with ``keep`` false can be deleted and nothing is lost. The file to keep comes from the first folder
        of ``prefer`` that has one. With ``similar``, photos that are alike but no copies are listed too.
        """
        query, options = Query.of(**filters), DuplicateOptions.of(max_distance, listed(prefer), similar, progress)
        return self.ask(lambda rows, model: duplicates_in(rows, select(query, rows, model).allowed, options))

    def annotations(
        self,
        top: int = 5,
        *,
        confident: bool = False,
        boxes: bool = False,
        since: int | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[IndexedPhoto]:
        """Streams each photo's ``top`` tags or, if ``confident``, all that reach their thresholds."""
        _, model = self._consistently(self._viewed)
        check_keeps(self._snapshot, model, choice := model.tag_choice(top, confident), boxes)
        blocks = self._blocks(Query.of(**filters), since, [*FACT_COLUMNS, *tag_columns(choice), *["code"] * boxes])
        return (photo for block in blocks for photo in photos_in(*block, model, choice))

    def to_arrow(
        self,
        columns: Words | None = None,
        *,
        top: int = 5,
        confident: bool = False,
        since: int | None = None,
        **filters: Unpack[Filters],
    ) -> "pyarrow.RecordBatchReader":
        """Streams one row a photo. The default ``columns`` are all but ``embedding``."""
        from gpu_hcp.search import arrow

        _, model = self._consistently(self._viewed)
        check_keeps(self._snapshot, model, choice := model.tag_choice(top, confident), boxes=False)
        usual = [*arrow.TYPES, *["change"] * (since is not None)]
        names = arrow.checked_columns(usual if columns is None else listed(columns))
        width = self._embedding_width() if "embedding" in names else 0
        blocks = self._blocks(Query.of(**filters), since, arrow.stored_for(names, choice))
        return arrow.reader_of(blocks, names, model.concepts, choice, width, self.generation)

    def info(self) -> dict[str, Any]:
        failures, model = self._consistently(self._failures), self.model.info()
        answers, manifest = self._consistently(self._answers), self._snapshot.manifest
        self._report_damage()
        segments = manifest.of_kind(Kind.PHOTOS) + manifest.of_kind(Kind.FAILURES)
        return {
            "images": len(self),
            "failed": [failure._asdict() for failure in sorted(failures)],
            "answers": sum(answer.yes is not None for answer in answers),
            "format_version": manifest.format_version,
            "generation": manifest.public_generation,
            "regions": manifest.regions * model["regions"],
            "calibrated": model["calibrated"],
            "shards": len({entry.files["rows"] for entry in segments}),
            "roots": self.roots,
            "part": str(progress.part) if (progress := progress_of(self._folder)) else None,
            "model": model,
        }

    def stored(self, sources: Sequence[Source]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """For training: the places of those photos that it holds, and their embeddings, codes and sizes."""
        return self.ask(lambda catalogue, _: held.stored_for(sources, catalogue))

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """For training: the embeddings and codes of up to ``count`` photos, the same ones on every call."""
        return self.ask(lambda catalogue, _: held.sample_of(catalogue, count))

    def paths_like(self, names: Sequence[str]) -> list[Path | None]:
        """For training: the photos that labels mean, where their files are away."""
        return self.ask(lambda catalogue, _: held.paths_like(names, catalogue))

    def refresh(self) -> None:
        """Moves on to what other processes have committed since."""
        self._reload()

    def ask(self, question: Callable[[Catalogue, Model], _Result]) -> _Result:
        """It starts again whenever it has met damage, as such a row may have been ranked already."""
        while True:
            lost = len(self._snapshot.lost())
            try:
                found = self._consistently(lambda: question(*self._viewed()))
            except DamageError:
                if len(self._snapshot.lost()) == lost:
                    raise
                continue
            if len(self._snapshot.lost()) == lost:
                self._report_damage()
                return found

    def verify(self) -> list[str]:
        """Reads every file of the latest generation; one message for each that is damaged or missing."""
        self._reload(afresh=True)
        return self._check(every_file=True)

    @property
    def _model_file(self) -> Path:
        return self._folder / self._snapshot.manifest.model.name

    def _answers(self) -> list[Answer]:
        return with_examples_of(self.model, self._snapshot.answers)

    def _viewed(self) -> tuple[Catalogue, Model]:
        """The rows as the user's answers leave them, and the model with any names that only those know."""
        if self._view is None:
            answers, known = self._answers(), set(self.model.concepts)
            names = dict.fromkeys(answer.concept for answer in answers if answer.yes and answer.concept not in known)
            model = with_names(self.model, list(names))
            self._view = Catalogue(self._snapshot, len(model.concepts), AnswerOverlay(answers, model)), model
        return self._view

    def _blocks(self, query: Query, since: int | None, names: list[str]) -> Iterator[Block]:
        listing = Listing(self._snapshot, *self._viewed(), query, since, names)

        def reported() -> Iterator[Block]:
            yield from listing
            self._report_damage()

        return reported()

    def _embedding_width(self) -> int:
        record = self.model.record
        if record.embedding_space is None:
            raise UsageError(
                f"this {record.method} model on {record.features} features has no embeddings. "
                "Use a preset's model; gpu-hcp rescore gives one to an index"
            )
        return record.embedding_width

    def _failures(self) -> list[Failure]:
        found = self._snapshot.scan([*PLACE, "reason"], Kind.FAILURES)
        return [each for _, rows in found for each in map(Failure, rows.images(), rows.reason.texts())]

    def _check(self, every_file: bool) -> list[str]:
        return self._consistently(lambda: self._snapshot.verified(every_file))

    def _report_damage(self) -> None:
        for problem in self.damage:
            if problem not in self._reported:
                self._reported.add(problem)
                logging.getLogger("gpu_hcp").warning("gpu-hcp: %s", problem)

    def _check_concepts(self, earlier: Model) -> None:
        if earlier.concepts != self.model.concepts:
            raise StorageError(f"{self._folder} has been rescored with other concepts. Give scores for those")

    @contextmanager
    def _writing(self, report: bool = True) -> Iterator[list[str]]:
        """Take the lock. It yields a message for each file that it has restored, and logs those if ``report``."""
        with locked(self._folder), self._mark.lifted():
            self._reload(afresh=True)
            restored = ready_to_write(self._snapshot)
            for message in restored if report else ():
                logging.getLogger("gpu_hcp").warning("gpu-hcp: %s", message)
            try:
                yield restored
            finally:
                self._reload(afresh=True)

    def _consistently(self, read: Callable[[], _Result]) -> _Result:
        """Readers wait for no writer. One that misses a replaced file starts again from the newer manifest."""
        while True:
            try:
                return read()
            except ReplacedError:
                self._reload()

    def _reload(self, afresh: bool = False) -> None:
        """Moves to the latest generation. If ``afresh``, all checks are forgotten even if that is the same."""
        latest = Snapshot.latest(self._folder)
        if latest.manifest.model.checksum != self._snapshot.manifest.model.checksum:
            self._model, self._earlier_model = None, self._model or self._earlier_model
        if afresh or latest.manifest != self._snapshot.manifest:
            self._snapshot, self._view = latest, None


def _checked_regions(regions: int | None, default: int) -> int:
    if regions is not None and not (isinstance(regions, Integral) and 0 <= regions <= MAX_REGIONS):
        raise UsageError(f"the regions must be a whole number from 0 to {MAX_REGIONS}, not {regions!r}")
    return default if regions is None else int(regions)


def _as_rows(scores: Any) -> Any:
    if hasattr(scores, "ndim"):
        return scores[None] if scores.ndim == 1 else scores
    return scores if isinstance(scores, Sequence) and scores and np.ndim(scores[0]) else [scores]
