"""The public ``Index`` class, which ties together indexing, searching, teaching and exporting."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gpu_hcp.core.errors import InputError, StorageError, UsageError
from gpu_hcp.core.files import StrPath
from gpu_hcp.features.names import MAX_REGIONS, REGIONS
from gpu_hcp.index.answers import Answer, with_examples_of
from gpu_hcp.index.columns import PLACE
from gpu_hcp.index.executor import Executor, LocalExecutor
from gpu_hcp.index.exported_photos import IndexedPhoto, check_can_export, photos_in, tag_columns
from gpu_hcp.index.external_scores import add_external_scores, check_external_scores
from gpu_hcp.index.folder import LISTINGS, LostFileError, create_folder, folder_named
from gpu_hcp.index.images_in_memory import update_images
from gpu_hcp.index.job_array import part_for, progress_of, working_on
from gpu_hcp.index.legacy.migration import up_to_date
from gpu_hcp.index.locks import ReaderMark, locked
from gpu_hcp.index.manifest import Kind, Manifest
from gpu_hcp.index.plan import UpdateOptions
from gpu_hcp.index.ray_executor import RayExecutor, check_ray
from gpu_hcp.index.rescoring import rescore
from gpu_hcp.index.schema import FIELD_COLUMNS
from gpu_hcp.index.segment import DamageError
from gpu_hcp.index.snapshot import ReplacedError, Snapshot
from gpu_hcp.index.update import Update, Updater
from gpu_hcp.index.writer import commit, ready_to_write
from gpu_hcp.model.external_scores import concept_columns
from gpu_hcp.model.model import Images, Model, check_choice, check_top
from gpu_hcp.model.record import version_of
from gpu_hcp.readers import Failure, Finder, ImageInput, LoaderOptions, Source
from gpu_hcp.readers.container_listings import Listings
from gpu_hcp.readers.partitions import Part
from gpu_hcp.search import lookup
from gpu_hcp.search.answer_overlay import AnswerOverlay
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.duplicates.finding import Duplicate, DuplicateOptions, duplicates_in, leaks_in
from gpu_hcp.search.filtering import select
from gpu_hcp.search.listing import Block, Listing
from gpu_hcp.search.query import ADVICE_LOGGER, Date, Filters, Query, Words, listed
from gpu_hcp.search.request import Hit, Request, unreadable_query_error
from gpu_hcp.tagging.boxes import Box

if TYPE_CHECKING:
    import pyarrow

    from gpu_hcp.search.photo_columns import PhotoColumns
    from gpu_hcp.teaching.reports import StoredAnswer, Tagging, Teaching

_Result = TypeVar("_Result")


class Index:
    """A folder that holds the tags and embeddings of a photo collection, and can be searched.

    Get one from ``Index.create`` or ``Index.open``. It shows the rows as they were when it was opened or last wrote to
    the folder. Call ``refresh`` to see what other processes have committed. It caches signatures, so reuse it between
    searches. ``len(index)`` is the number of rows.

    Every method that writes raises ``IndexLockedError`` if another writer holds the index's lock.
    """

    def __init__(self, folder: Path, device: str, snapshot: Snapshot | None = None, model: Model | None = None) -> None:
        self._folder, self._device, self._model, self._mark = folder, device, model, ReaderMark(folder)
        self._snapshot = snapshot or Snapshot.latest(folder)
        self._view: tuple[Catalogue, Model] | None = None
        self._earlier_model: Model | None = None
        self._reported: set[str] = set()

    @classmethod
    def create(cls, path: StrPath, model: Model, *, regions: int | None = None) -> "Index":
        """Create an empty index.

        Args:
            path: A folder that is empty or does not exist yet.
            model: The model that tags the photos. The index keeps its own copy, and uses the same device.
            regions: The size of each photo's patch code, from 0 to 48, and 22 by default. With 0, rows are much
                smaller, but the index cannot give boxes.

        Returns:
            The new index. Add photos to it with ``update``.

        Raises:
            UsageError: If ``regions`` is out of range.
            StorageError: If the folder cannot be used.

        Example:
            >>> index = gpu_hcp.Index.create("new.idx", gpu_hcp.Model.load("scenes.h5"))
            >>> len(index)
            0
        """
        folder = folder_named(path)
        manifest = create_folder(folder, model.to_bytes(), _checked_regions(regions, REGIONS))
        return cls(folder, model.device_name, Snapshot(folder, manifest), model)

    @classmethod
    def open(cls, path: StrPath, device: str = "auto", *, verify: bool | None = None) -> "Index":
        """Open an existing index.

        Args:
            path: The index's folder.
            device: Where its model runs: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
            verify: Which files to check for damage: by default those that changed since the last commit, with True all,
                and with False none. With False, a damaged block loses only its own rows, and ``update`` repairs it.

        Returns:
            The index at its latest commit.

        Raises:
            StorageError: If the folder holds no index, or a checked file is damaged.

        Example:
            >>> len(gpu_hcp.Index.open("photos.idx"))
            6
        """
        index = cls(folder_named(path), device)
        if verify is not False:
            for problem in index._check(every_file=bool(verify)):
                raise StorageError(problem)
        return index

    @classmethod
    def merge(cls, indexes: Iterable[StrPath], path: StrPath, *, progress: bool = False) -> "Index":
        """Combine indexes that were made with the same model into a new one.

        Args:
            indexes: Their folders. If they are parts made with ``update(shard=...)``, all parts must be given.
            path: A folder for the result that is empty or does not exist yet.
            progress: Whether to show a progress bar.

        Returns:
            The merged index, with the rows and the answers of all the others.

        Raises:
            UsageError: If no index is given.
            StorageError: If an index cannot be read, their models or regions differ, a part is missing or unfinished,
                or ``path`` cannot be used.

        Example:
            >>> model = gpu_hcp.Model.load("scenes.h5")
            >>> for part in range(2):
            ...     _ = gpu_hcp.Index.create(f"part{part}.idx", model).update("photos", shard=(part, 2))
            >>> len(gpu_hcp.Index.merge(["part0.idx", "part1.idx"], "merged.idx"))
            6
        """
        from gpu_hcp.index.merging import merge
        from gpu_hcp.teaching.relearning import Origin, carried_over

        if not (parts := [cls.open(folder, verify=False) for folder in listed(indexes)]):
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
        """Return an empty stand-in for an index that does not exist yet, for a dry run to compare with."""
        return cls(folder_named(path), "auto", Snapshot.unwritten(folder_named(path)))

    @property
    def model(self) -> Model:
        """The index's own copy of its model, including taught concepts. It is loaded on first use."""
        if self._model is None:
            content = self._read_with_retry(lambda: self._snapshot.model_bytes())
            self._model = Model.from_bytes(content, str(self._model_file), self._device, self._earlier_model)
        return self._model

    @property
    def model_format(self) -> int | None:
        """The format version of the model's file, from its header alone. None if the file cannot be read."""
        return version_of(self._model_file)

    @property
    def generation(self) -> int:
        """The number of the commit that this object shows. Pass it as ``since`` to get only later changes."""
        return self._snapshot.manifest.public_generation

    @property
    def regions(self) -> int:
        """The number of regions in each row's patch code."""
        return self._snapshot.manifest.regions

    @property
    def roots(self) -> list[str]:
        """The folders and URLs that the rows' paths are relative to, sorted."""
        entries = (entry for entry in self._snapshot.manifest.segments if entry.kind is not Kind.REMOVALS)
        return sorted({root for entry in entries for root in entry.roots if root is not None})

    @property
    def listings(self) -> Listings:
        """What ``Source.of_file`` needs to find this index's shots and rows of tables by their names."""
        return self._snapshot.listings

    @property
    def damage(self) -> list[str]:
        """A message for each damaged file that has been found so far. ``verify`` checks all files."""
        return self._snapshot.problems()

    def __len__(self) -> int:
        return self._snapshot.manifest.count(Kind.PHOTOS)

    def update(
        self,
        images: StrPath | Iterable[StrPath] | Mapping[str, ImageInput],
        *,
        videos: bool = False,
        image_column: str | None = None,
        key_column: str | None = None,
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
        """Index new and edited photos, and follow those that have moved.

        Work is committed as it goes, and also on any exception, so an interrupted run can be resumed. A photo that
        cannot be read does not stop the run: it is recorded as a failure.

        Args:
            images: A file, folder, tar shard, Parquet table, URL, pattern or ``@list``, or an iterable of them. Or a
                dict from keys to images in memory, whose rows have no file and are never pruned.
            videos: Whether to give each shot of a video a row. The index remembers it.
            image_column: The tables' column of bytes, paths or URLs, if their schema does not tell. It is remembered.
            key_column: The column that names a table's rows. It is remembered.
            prune: Whether to remove the rows of photos that no longer exist.
            max_prune: The largest fraction of each root's rows, from 0 to 1, that pruning may remove.
            prune_excluded: Whether to remove the rows that ``exclude`` matches.
            retry_failed: Whether to read unchanged files again that failed in an earlier run.
            relocate: The old and the new path of a folder that has moved.
            exclude: Globs of the files and folders to skip.
            shard: Index only one part of the photos, given as ``"3/16"`` or ``(3, 16)`` and counted from 0.
            on_ignored: Called with the path and the reason for each file that is skipped.
            dry_run: If true, report what would be done, and write nothing.
            executor: ``local``, or ``ray`` to spread the work over a Ray cluster.
            ray_address: The address of that cluster.
            batch_size: Photos per batch. The default suits the device.
            workers: The number of decoding processes. The default is one for each CPU thread.
            progress: Whether to show a progress bar.

        Returns:
            The run's counts as attributes, such as ``found``, ``indexed``, ``unchanged``, ``moved`` and ``failed``,
                with its ``failures`` and ``warnings``.

        Raises:
            UsageError: If the arguments are invalid or contradict each other.
            InputError: If none of the inputs exists.
            StorageError: If the index cannot be read or written.

        Example:
            >>> update = gpu_hcp.Index.open("photos.idx").update("photos")
            >>> print(update.indexed, update.unchanged)
            0 6
        """
        check_choice("executor", executor, ("local", "ray"))
        if executor == "ray":
            check_ray(self._device)
        elif ray_address is not None:
            raise UsageError("a Ray address needs --executor ray")
        if prune_excluded and not (exclude := listed(exclude)):
            raise UsageError("--prune-excluded removes the rows that --exclude matches. Give both")
        if max_prune is not None and not (isinstance(max_prune, Real) and 0 <= max_prune <= 1):
            raise UsageError(f"max_prune must be a fraction from 0 to 1, not {max_prune!r}")
        part = None if shard is None else Part.given(shard)
        given = Listings.given(videos, image_column, key_column)
        options = UpdateOptions(prune, max_prune, prune_excluded, retry_failed, progress, workers)
        loader_options = LoaderOptions(batch_size, workers)

        def updater() -> tuple[Updater, Part | None]:
            containers = self._snapshot.manifest.containers.joined(given.options)
            listings = Listings(containers, self._folder / LISTINGS, not dry_run, retry_failed, given.required_columns)
            finder = Finder(images, self._folder, listed(exclude), on_ignored, listings=listings, with_sidecars=True)
            finder.part = part_for(self._snapshot, part)
            return Updater(self._snapshot, finder, options, relocate), finder.part

        def make_executor(total: int) -> Executor:
            if executor == "ray":
                return RayExecutor(self._folder, self.model, self._device, loader_options, ray_address, total)
            return LocalExecutor(self._folder, self.model, self.regions, loader_options)

        if dry_run and self._snapshot.manifest.model.name:
            self._reload()
        if isinstance(images, Mapping):
            if prune or prune_excluded or exclude or relocate or shard is not None or executor != "local":
                raise UsageError("images in memory are not pruned, excluded, relocated, sharded or sent to Ray")
            if dry_run:
                return update_images(images, self._snapshot, (), None, progress)
            with self._writing():
                snapshot = up_to_date(self._snapshot, progress)
                return update_images(images, snapshot, self._answers(), partial(make_executor, 0), progress)
        if dry_run:
            return updater()[0].preview()
        with self._writing(report=False) as restored:
            run, own_part = updater()
            with working_on(self._folder, own_part):
                update = run.run(lambda: self.model, make_executor)
        update.warnings[:0] = restored
        return update

    def add_signatures(self, names: Iterable[str], scores: ArrayLike, *, concepts: Sequence[str] | None = None) -> None:
        """Add rows for scores that were computed elsewhere. They are stored without refinement.

        Args:
            names: A distinct name for each of the n rows. A row that already has the name is replaced.
            scores: [n, V], from 0 to 1.
            concepts: The names of the columns. By default they are ``model.concepts``. Concepts left out score 0.

        Raises:
            InputError: If the shapes disagree, a score is out of range, a row is all zeros, a name is empty or
                repeated, or a concept is unknown.
            StorageError: If the index cannot be written.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> index.add_signatures(["postcard"], [[0.9, 0.6]], concepts=["sky", "sea"])
            >>> len(index)
            7
        """
        model, row_names = self.model, listed(names)
        checked = model.check_scores(scores, concepts)
        check_external_scores(row_names, checked)
        with self._writing():
            self._check_concepts(model)
            add_external_scores(up_to_date(self._snapshot, False), row_names, checked, self.model)

    def rescore(self, model: Model | None = None, *, regions: int | None = None, progress: bool = False) -> None:
        """Replace the index's model, and tag all rows with the new one in a single commit.

        Only very long pictures are read again, unless the stored embeddings and patch codes are not enough. The user's
        answers stay, and taught concepts are learned again from their examples.

        Args:
            model: The new model. By default, the index's own words are tagged as this release tags them.
            regions: A new size for the patch codes, from 0 to 48. By default it stays the same.
            progress: Whether to show a progress bar.

        Raises:
            UsageError: If ``regions`` is out of range, or there are taught concepts and the model has no embeddings.
            StorageError: If the index cannot be read or written.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> index.rescore(gpu_hcp.train(method="zero-shot", vocabulary=["heron", "egret"]))
            >>> sorted(index.model.concepts)
            ['egret', 'heron']
        """
        from gpu_hcp.teaching.relearning import Origin, carried_over, check_teachable
        from gpu_hcp.training.from_words import with_todays_tagging

        with self._writing():
            regions = _checked_regions(regions, self.regions)
            model = model or with_todays_tagging(self.model.untaught, self, progress)
            try:
                old: Model | None = self.model
            except LostFileError:
                old = None
            if old and regions == self.regions and model.fingerprint in (old.fingerprint, old.untaught.fingerprint):
                return
            if model.examples or (old and old.examples):
                check_teachable(model, "Forget them first, or use a model on a backbone")
            self._snapshot.answers  # noqa: B018  # Fail before any work is done if the answers are lost.
            snapshot = self._snapshot

            def finish(rescored: Snapshot) -> Manifest:
                return carried_over(rescored, [Origin(snapshot, old)], model, relearn=True, progress=progress)

            rescore(snapshot, old.untaught if old else None, model.untaught, regions, progress, finish)

    def tag(
        self, concept: str, *, yes: Images = (), no: Images = (), undo: Images = (), progress: bool = False
    ) -> "Tagging":
        """Record that indexed photos do or do not show a concept. Nothing is learned, and no other photo changes.

        Args:
            concept: One of the model's concepts, or a new name.
            yes: Photos that show it. They also get its broader concepts.
            no: Photos that do not show it. They also lose its narrower concepts.
            undo: Photos whose answers about it are taken back.
            progress: Whether to show a progress bar.

        Returns:
            The ``concept``, with the numbers of ``yes`` and ``no`` answers that the index now holds about it.

        Raises:
            UsageError: If no photos are given, or the name is empty or too long.
            InputError: If a photo is not in the index, or is given contradictory answers, or ``undo`` finds no answer.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> tagging = index.tag("holiday", yes=["photos/0.jpg", "photos/1.jpg"])
            >>> tagging.yes, tagging.no
            (2, 0)
        """
        from gpu_hcp.teaching.answering import NewAnswers, answered
        from gpu_hcp.teaching.reports import tagging_of

        if not (new_answers := NewAnswers.of(concept, yes, no, undo, teaches=False, snapshot=self._snapshot)):
            raise UsageError(f"give photos that show {new_answers.concept!r}, as yes, or that do not, as no")
        with self._writing():
            snapshot = up_to_date(self._snapshot, progress)
            commit(self._folder, snapshot.manifest, answered(snapshot, self.model, new_answers, progress))
        tagging = tagging_of(new_answers.concept, self._read_with_retry(self._answers))
        if new_answers.no and not tagging.yes:
            try:
                concept_columns([new_answers.concept], self.model.concepts)
            except InputError as unknown:
                logging.getLogger(ADVICE_LOGGER).warning("gpu-hcp: the answer is stored, but %s", unknown)
        return tagging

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
        """Learn a new concept from examples, or correct an existing one, and update all rows in a single commit.

        Examples accumulate over calls. They need not be in the index, and may be images in memory. Without any, the
        call only reports on a concept that was taught before.

        Args:
            concept: One of the model's concepts, or a new name, which needs at least one ``yes`` photo.
            yes: Photos that show it.
            no: Photos that do not show it.
            undo: Photos whose answers about it are taken back.
            forget: If true, drop all of the concept's examples, and what was learned from them.
            progress: Whether to show a progress bar.

        Returns:
            The ``concept``, its numbers of ``yes`` and ``no`` examples, and the number of photos that it ``matches``.

        Raises:
            UsageError: If examples are lacking or are combined with ``forget``, or the model has no embeddings.
            InputError: If an example cannot be read or is given contradictory answers, or there are too many.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> teaching = index.teach("harbour", yes="photos/0.jpg", no="photos/1.jpg")
            >>> teaching.yes, teaching.no, "harbour" in index.model.concepts
            (1, 1, True)
        """
        from gpu_hcp.teaching.answering import NewAnswers, answered, forgotten
        from gpu_hcp.teaching.relearning import check_teachable
        from gpu_hcp.teaching.reports import teaching_of

        new_answers = NewAnswers.of(concept, yes, no, undo, teaches=True, snapshot=self._snapshot)
        if forget and new_answers:
            raise UsageError("forgetting a concept takes no examples. Forget it first, and then teach it anew")
        if forget or new_answers:
            with self._writing():
                if forget or new_answers.yes or new_answers.no:
                    check_teachable(self.model, "Give the index a preset with gpu-hcp rescore, or use gpu-hcp tag")
                if forget:
                    snapshot = self._snapshot
                    manifest = forgotten(snapshot, self.model, new_answers.concept)
                else:
                    snapshot = up_to_date(self._snapshot, progress)
                    manifest = answered(snapshot, self.model, new_answers, progress)
                commit(self._folder, snapshot.manifest, manifest)
        elif new_answers.concept not in self.model.examples:
            raise UsageError(f"give photos that show {new_answers.concept!r}, as yes, and any that do not, as no")
        return self.ask(partial(teaching_of, new_answers.concept))

    def answers(self, concept: str | None = None) -> "list[StoredAnswer]":
        """List the answers that ``tag`` and ``teach`` have stored.

        Args:
            concept: List only the answers about this concept. By default all are listed.

        Returns:
            The answers, oldest first. Each has an ``image``, a ``concept``, and ``yes`` or ``no`` as its ``answer``.

        Raises:
            UsageError: If the concept's name is empty or too long.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> _ = index.tag("boat", no="photos/0.jpg")
            >>> [(stored.concept, stored.answer) for stored in index.answers()]
            [('boat', 'no')]
        """
        from gpu_hcp.teaching.answering import checked_name
        from gpu_hcp.teaching.reports import stored_answers

        name = None if concept is None else checked_name(concept)
        return self.ask(lambda catalogue, _: stored_answers(self._answers(), name, catalogue))

    def spellings(self) -> dict[str, str]:
        """Return the user's spelling of each concept whose normalised name differs from it, for use in sidecars."""
        return self.ask(lambda _, model: model.spellings())

    def least_sure(self, concept: str, top: int = 20, **filters: Unpack[Filters]) -> list[Hit]:
        """Find the unanswered photos whose scores are nearest to a concept's threshold.

        Answers about these photos teach the concept the most.

        Args:
            concept: One of the model's concepts.
            top: The largest number of photos to return.
            **filters: The filters of ``search``.

        Returns:
            A ``Hit`` for each photo, the most uncertain first.

        Raises:
            InputError: If the concept is unknown, or ``top`` or a filter is invalid.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> [hit.rank for hit in index.least_sure("boat", top=2)]
            [1, 2]
        """
        from gpu_hcp.teaching.uncertainty_sampling import least_sure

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
        confident: bool = False,
        with_concepts: Words = (),
        without_concepts: Words = (),
        min_score: float | None = None,
        under: StrPath | Iterable[StrPath] | None = None,
        taken_from: Date | None = None,
        taken_to: Date | None = None,
        keyword: Words = (),
        flag: Words = (),
        without_flag: Words = (),
        where: Words = (),
    ) -> list[Hit]:
        """Find photos by example, by text, by scores, or by filters alone.

        Several photos, texts or rows of scores are searched as one batch.

        Args:
            like: One or more query photos, as paths or images in memory. They need not be in the index.
            signature: Scores from 0 to 1 to search for, [V] or [queries, V], in the order of ``model.concepts``.
            text: One or more descriptions.
            box: Search for this part of the ``like`` photo: ``(x, y, width, height)`` in upright pixels.
            top: The number of hits for each query, or None for every match.
            metric: The distance to rank by. The default is ``emd``, and for a text ``regions`` if the index has any.
            confident: If true, give only the photos that likely show the ``text``, which may be none.
            with_concepts: Keep only the photos in which all of these concepts are confident.
            without_concepts: Keep only the photos in which none of these concepts is confident.
            min_score: Replaces the concepts' thresholds in those two filters.
            under: Keep only the photos below these folders.
            taken_from: Keep only the photos taken on or after this date: a string, a ``datetime.date`` or a year.
            taken_to: Keep only the photos taken on or before this date.
            keyword: Keep only the photos that have all of these among the user's own keywords.
            flag: Keep only the photos that have all of these quality flags, such as ``blurry``.
            without_flag: Keep only the photos that have none of these flags.
            where: Keep only the photos for which all of these comparisons hold, such as ``"width >= 512"``.

        Returns:
            The hits of one query after another, nearest first, with ties ordered by ``image``. Each ``Hit`` has the
                photo's fields, and ``query``, ``rank``, ``distance``, ``score``, ``concepts`` and, for a text,
                ``confident``.

        Raises:
            UsageError: If the arguments are invalid, or ask for something that this index cannot do.
            InputError: If a query photo cannot be read, a concept is unknown, or the scores are unusable.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> [hit.rank for hit in index.search(like="photos/0.jpg", top=3)]
            [1, 2, 3]
        """
        photos = None if like is None else self.sources_named(like)
        scores = None if signature is None else self.model.check_scores(_as_rows(signature))
        query = Query.of(
            with_concepts, without_concepts, min_score, under, taken_from, taken_to, keyword, flag, without_flag, where
        )
        request = Request(query, photos, scores, listed(text), top, metric, box, confident=confident)
        hits = self.answer(request)
        if request.failures:
            raise unreadable_query_error(request.failures[0])
        return hits

    def answer(self, request: Request) -> list[Hit]:
        """Run a search request. Query photos that cannot be read are left in ``request.failures``."""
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
        against: "Index | StrPath | None" = None,
        progress: bool = False,
        **filters: Unpack[Filters],
    ) -> list[Duplicate]:
        """Find the photos that are copies of each other.

        Args:
            max_distance: The largest distance at which two photos are grouped, in place of the default.
            prefer: Folders in order of preference. The file to keep comes from the first that has one.
            similar: Whether to also list photos that look alike but are not copies.
            against: Another index or its folder, such as a test set's. Only groups with photos of both are returned,
                and each photo also has its ``index``. The other's files always stay, and the filters ignore them.
            progress: Whether to show a progress bar.
            **filters: The filters of ``search``.

        Returns:
            A ``Duplicate`` for each photo, group after group. It has the photo's fields, and ``group``, ``distance``,
                ``keep``, ``bytes`` and ``reason``. If ``keep`` is False, the file can be deleted and nothing is lost.
                It is None for a photo that is only similar.

        Raises:
            InputError: If an argument or a filter is invalid.

        Example:
            >>> import shutil
            >>> _ = shutil.copy("photos/0.jpg", "photos/copy.jpg")
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> _ = index.update("photos")
            >>> any(photo.image.endswith("copy.jpg") for photo in index.duplicates())
            True
        """
        query, options = Query.of(**filters), DuplicateOptions.of(max_distance, listed(prefer), similar, progress)
        if against is None:
            return self.ask(lambda rows, model: duplicates_in(rows, select(query, rows, model).allowed, options))
        other = against if isinstance(against, Index) else Index.open(against, verify=False)
        folders = options.checked_pair(self._folder, other._folder)

        def leaks(rows: Catalogue, model: Model) -> list[Duplicate]:
            allowed = select(query, rows, model).allowed
            return other.ask(lambda theirs, _: leaks_in(rows, allowed, theirs, folders, options))

        return self.ask(leaks)

    def report(
        self,
        *,
        against: "Index | StrPath | None" = None,
        duplicates: bool = True,
        progress: bool = False,
        **filters: Unpack[Filters],
    ) -> dict[str, Any]:
        """Describe what the index holds and what is wrong with it, as ``gpu-hcp report`` does.

        Args:
            against: Another index with the same model, or its folder, to compare with. The filters ignore it.
            duplicates: Whether to look for duplicates and leaks, which is the only step that reads photos.
            progress: Whether to show a progress bar.
            **filters: The filters of ``search``.

        Returns:
            A dict of plain JSON types, with ``images``, ``flags``, ``sizes``, ``dates``, ``concepts``, ``themes``,
                ``outliers`` and ``duplicates``, and with ``against`` also ``differences`` and ``leaks``. Each finding
                has the ``command`` that lists its photos. docs/report.md describes them all.

        Raises:
            UsageError: If a filter is invalid, or the two indexes have different models.
            InputError: If a concept is unknown.

        Example:
            >>> report = gpu_hcp.Index.open("photos.idx").report()
            >>> report["images"], report["sizes"]["commonest"][0]["width"]
            (6, 128)
        """
        from gpu_hcp.reporting.photos import Photos
        from gpu_hcp.reporting.report import make_report

        query = Query.of(**filters)
        other = against if against is None or isinstance(against, Index) else Index.open(against, verify=False)

        def report(rows: Catalogue, model: Model) -> dict[str, Any]:
            make = partial(make_report, Photos.of(query, rows, model), self._failures())
            if other is None:
                return make(None, duplicates, progress)
            return other.ask(lambda *theirs: make(Photos.of(Query(), *theirs), duplicates, progress))

        return self.ask(report)

    def annotations(
        self,
        top: int = 5,
        *,
        confident: bool = False,
        boxes: bool = False,
        since: int | None = None,
        sample: int | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[IndexedPhoto]:
        """Iterate over the indexed photos and their stored tags. No photo is read.

        Args:
            top: The number of tags for each photo. An index stores each photo's 16 best scores.
            confident: If true, give all tags that reach their thresholds instead.
            boxes: Whether to give a box for each tag.
            since: Give only the changes after this ``generation``. Each photo's ``change`` is then ``added``,
                ``updated`` or ``removed``.
            sample: Give only this many of the photos that pass the filters, chosen to cover them.
            **filters: The filters of ``search``.

        Returns:
            An iterator of photos. Each has the fields of ``gpu-hcp export``, ``tags`` (best first), ``boxes`` and
                ``size``.

        Raises:
            InputError: If an argument or a filter is invalid, or the index does not store that many tags, or boxes.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> [len(photo.tags) for photo in index.annotations(top=2)]
            [2, 2, 2, 2, 2, 2]
        """
        _, model = self._read_with_retry(self._current_view)
        choice = model.tag_choice(top, confident)
        check_can_export(self._snapshot, model, choice, boxes)
        columns = [*FIELD_COLUMNS, *tag_columns(choice)]
        if boxes:
            columns.append("code")
        blocks = self._blocks(Query.of(**filters), since, columns, sample)
        return (photo for block in blocks for photo in photos_in(*block, model, choice))

    def to_arrow(
        self,
        columns: Words | None = None,
        *,
        top: int = 5,
        confident: bool = False,
        since: int | None = None,
        sample: int | None = None,
        **filters: Unpack[Filters],
    ) -> "pyarrow.RecordBatchReader":
        """Stream the index as Arrow record batches, with one row for each photo.

        Args:
            columns: The names of the columns. The default is all but ``embedding``.
            top: The number of tags for each photo. An index stores each photo's 16 best scores.
            confident: If true, give all tags that reach their thresholds instead.
            since: Give only the changes after this ``generation``. The default columns then include ``change``.
            sample: Give only this many of the photos that pass the filters, chosen to cover them.
            **filters: The filters of ``search``.

        Returns:
            A ``pyarrow.RecordBatchReader``.

        Raises:
            InputError: If an argument or a filter is invalid, or the index does not store what is asked for.

        Example:
            >>> table = gpu_hcp.Index.open("photos.idx").to_arrow(["image"]).read_all()
            >>> table.num_rows, table.column_names
            (6, ['image'])
        """
        from gpu_hcp.search import arrow

        default_columns = list(arrow.TYPES) if since is None else [*arrow.TYPES, "change"]
        names = arrow.checked_columns(default_columns if columns is None else listed(columns))
        photos = self.photo_columns(names, top, confident, since, Query.of(**filters), sample)
        width = self._embedding_width() if "embedding" in names else 0
        return arrow.reader_of(photos, names, width, self.generation)

    def photo_columns(
        self,
        columns: Sequence[str],
        top: int,
        confident: bool,
        since: int | None,
        query: Query,
        sample: int | None = None,
    ) -> "PhotoColumns":
        """Return what is needed for those columns of ``to_arrow``, in the form from which all exports are written."""
        from gpu_hcp.search.arrow import fields_for, stored_for
        from gpu_hcp.search.photo_columns import PhotoColumns, photo_block

        _, model = self._read_with_retry(self._current_view)
        choice, names = model.tag_choice(top, confident), fields_for(columns)
        check_can_export(self._snapshot, model, choice, boxes=False)
        blocks = self._blocks(query, since, stored_for(columns, choice), sample)
        return PhotoColumns(names, model.concepts, (photo_block(block, names, choice) for block in blocks))

    def info(self) -> dict[str, Any]:
        """Describe the index, as ``gpu-hcp info`` does.

        Returns:
            A dict with the numbers of ``images`` and ``answers``, the ``failed`` photos with their reasons,
                ``format_version``, ``generation``, ``regions``, ``calibrated``, ``shards`` (the number of segments),
                ``roots``, ``part``, and the result of ``Model.info`` as ``model``.

        Raises:
            StorageError: If the index's model or answers cannot be read.

        Example:
            >>> info = gpu_hcp.Index.open("photos.idx").info()
            >>> info["images"], info["failed"]
            (6, [])
        """
        failures, model = self._read_with_retry(self._failures), self.model.info()
        answers, manifest = self._read_with_retry(self._answers), self._snapshot.manifest
        self._report_damage()
        segments = manifest.of_kind(Kind.PHOTOS) + manifest.of_kind(Kind.FAILURES)
        return {
            "images": len(self),
            "failed": [failure._asdict() for failure in sorted(failures)],
            "answers": sum(answer.yes is not None for answer in answers),
            "format_version": manifest.format_version,
            "generation": manifest.public_generation,
            "regions": manifest.regions if model["regions"] else 0,
            "calibrated": model["calibrated"],
            "shards": len({entry.files["rows"] for entry in segments}),
            "roots": self.roots,
            "part": str(progress.part) if (progress := progress_of(self._folder)) else None,
            "model": model,
        }

    def sources_named(self, images: Images) -> list[Source]:
        """List the photos of a query, which may be named as only this index knows them."""
        return list(lookup.sources_named(images, self._snapshot))

    def stored(self, sources: Sequence[Source]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the positions of the ``sources`` that are indexed, and their embeddings, patch codes and sizes."""
        return self.ask(lambda catalogue, _: lookup.stored_for(sources, catalogue))

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """Return the embeddings and patch codes of up to ``count`` photos, the same on every call, for training."""
        return self.ask(lambda catalogue, _: lookup.sample_of(catalogue, count))

    def paths_like(self, names: Sequence[str]) -> list[Path | None]:
        """Return the indexed path that each name in a label file refers to, for labels whose files are not at hand."""
        return self.ask(lambda catalogue, _: lookup.paths_like(names, catalogue))

    def refresh(self) -> None:
        """Move to the latest commit, to see what other processes have written.

        Raises:
            StorageError: If the index can no longer be read.

        Example:
            >>> index = gpu_hcp.Index.open("photos.idx")
            >>> gpu_hcp.Index.open("photos.idx").add_signatures(["postcard"], [[0.9]], concepts=["sky"])
            >>> len(index)
            6
            >>> index.refresh()
            >>> len(index)
            7
        """
        self._reload()

    def ask(self, question: Callable[[Catalogue, Model], _Result]) -> _Result:
        """Call ``question`` with the current catalogue and model, and return its result.

        The call is repeated whenever it uncovers damage, because a damaged row may already have been ranked.
        """
        while True:
            lost_count = len(self._snapshot.lost())
            try:
                result = self._read_with_retry(lambda: question(*self._current_view()))
            except DamageError:
                if len(self._snapshot.lost()) == lost_count:
                    raise
                continue
            if len(self._snapshot.lost()) == lost_count:
                self._report_damage()
                return result

    def verify(self) -> list[str]:
        """Check every file of the latest commit against its checksums.

        Returns:
            A message for each file that is damaged or missing. The list is empty if the index is intact.

        Raises:
            StorageError: If the latest commit cannot be read at all.

        Example:
            >>> gpu_hcp.Index.open("photos.idx").verify()
            []
        """
        self._reload(afresh=True)
        return self._check(every_file=True)

    @property
    def _model_file(self) -> Path:
        return self._folder / self._snapshot.manifest.model.name

    def _answers(self) -> list[Answer]:
        return with_examples_of(self.model, self._snapshot.answers)

    def _current_view(self) -> tuple[Catalogue, Model]:
        """Return the rows with the user's answers applied, and the model extended by names that only answers use."""
        if self._view is None:
            answers, known = self._answers(), set(self.model.concepts)
            names = dict.fromkeys(answer.concept for answer in answers if answer.yes and answer.concept not in known)
            model = self.model.with_taught(self.model.taught, self.model.examples, list(names)) if names else self.model
            self._view = Catalogue(self._snapshot, len(model.concepts), AnswerOverlay(answers, model)), model
        return self._view

    def _blocks(self, query: Query, since: int | None, names: list[str], sample: int | None) -> Iterator[Block]:
        """Return an iterator over the columns ``names`` of the matching rows. It logs any damage at its end."""
        listing = Listing(self._snapshot, *self._current_view(), query, since, names, sample)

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
        blocks = self._snapshot.scan([*PLACE, "reason"], Kind.FAILURES)
        return [failure for _, rows in blocks for failure in map(Failure, rows.images(), rows.reason.texts())]

    def _check(self, every_file: bool) -> list[str]:
        return self._read_with_retry(lambda: self._snapshot.find_problems(every_file))

    def _report_damage(self) -> None:
        """Log a warning for each damaged file, once."""
        for problem in self.damage:
            if problem not in self._reported:
                self._reported.add(problem)
                logging.getLogger("gpu_hcp").warning("gpu-hcp: %s", problem)

    def _check_concepts(self, earlier: Model) -> None:
        """Raise StorageError if the concepts have changed since scores were checked against the ``earlier`` model."""
        if earlier.concepts != self.model.concepts:
            raise StorageError(f"{self._folder} has been rescored with other concepts. Give scores for those")

    @contextmanager
    def _writing(self, report: bool = True) -> Iterator[list[str]]:
        """Hold the write lock, at the latest commit.

        Yield a message for each restored file, and log them if ``report``.
        """
        with locked(self._folder), self._mark.lifted():
            self._reload(afresh=True)
            restored = ready_to_write(self._snapshot)
            for message in restored if report else ():
                logging.getLogger("gpu_hcp").warning("gpu-hcp: %s", message)
            try:
                yield restored
            finally:
                self._reload(afresh=True)

    def _read_with_retry(self, read: Callable[[], _Result]) -> _Result:
        """Call ``read``, and retry on the newer commit if a writer has replaced a file.

        Readers never wait for writers.
        """
        while True:
            try:
                return read()
            except ReplacedError:
                self._reload()

    def _reload(self, afresh: bool = False) -> None:
        """Move to the latest commit.

        With ``afresh``, forget earlier checks for damage even if the commit is the same.
        """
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
    """Turn one query's scores [V] into [1, V], and leave [queries, V] as it is."""
    if hasattr(scores, "ndim"):
        return scores[None] if scores.ndim == 1 else scores
    return scores if isinstance(scores, Sequence) and scores and np.ndim(scores[0]) else [scores]
