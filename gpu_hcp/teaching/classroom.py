"""Learns lessons against an index's rows, and scores all of those with them."""

import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread, unit
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.tags import TAG_COLUMNS, TAUGHT_COLUMNS, scores_for, seen_in, untaught_tags
from gpu_hcp.methods.embedding.background import Background
from gpu_hcp.methods.embedding.learning import SAMPLE_PHOTOS, Learner, doubtful_rows
from gpu_hcp.methods.embedding.lessons import Evidence, Lesson, Seen
from gpu_hcp.methods.embedding.look_alikes import LookAlikes
from gpu_hcp.methods.embedding.prompts import PROMPTS
from gpu_hcp.model.model import Model
from gpu_hcp.model.taught import Taught, known_and_ceiling
from gpu_hcp.model.taught_examples import TaughtExamples
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.held import columns_at
from gpu_hcp.teaching.gathering import coding_in

COMPILED_ROWS = 2048
"""From here on, the kernel saves more time than loading it takes."""
LEAST_BACKGROUND = 4
_NEVER = -60.0
_SEEN = "embedding", "code"


class Classroom:
    """``model`` is untaught. The rows' tags are its own, with or without lessons on top."""

    def __init__(self, catalogue: Catalogue, model: Model, progress: bool) -> None:
        self._catalogue, self._model, self._progress = catalogue, model, progress

    def learn(self, concept: str, examples: TaughtExamples, answered: Sequence[int]) -> tuple[Taught, np.ndarray]:
        """Learn a concept from examples, whose own rows are ``answered``. Also return every row's score."""
        model, catalogue = self._model, self._catalogue
        column = model.concepts.index(concept) if concept in model.concepts else None
        threshold = None if column is None else model.thresholds[column]
        own, floor = self._stored(column)
        usable = examples.only(np.flatnonzero(examples.seen.embeddings.any(1)))
        if lost := len(examples) - len(usable):
            message = "gpu-hcp: examples of %r whose photos are gone, so that this model cannot learn from them: %d"
            logging.getLogger("gpu_hcp").warning(message, concept, lost)
        every = np.flatnonzero(catalogue.embedded & catalogue.usable)
        rest = every[~np.isin(every, answered)]
        rest = rest if len(rest) >= LEAST_BACKGROUND else every
        name, look, whole = np.zeros((3, len(catalogue)), np.float32)
        found = Evidence(name, look, whole, *known_and_ceiling(own, floor, threshold))
        sample = np.sort(np.random.default_rng(0).choice(rest, min(len(rest), SAMPLE_PHOTOS), replace=False))
        if len(rest) and (len(usable) if column is not None else usable.yes.any()):
            lesson = self._fitted(concept, column, usable, found, rest, sample)
        else:
            blank = np.zeros(model.record.embedding_width, np.float32)
            lesson = Lesson(blank, blank, blank, None, _NEVER, float(column is not None), 0, _NEVER * (column is None))
        taught = Taught(lesson, corrects=False)
        if column is not None:
            taught = Taught(lesson, True, self._look_alikes(column, usable, found, rest, sample))
        scores = taught.scores(found, own, threshold, self._excluded(taught, found))
        return taught, np.where(catalogue.embedded, scores, own.clip(0))

    def _look_alikes(
        self, column: int, examples: TaughtExamples, found: Evidence, rest: np.ndarray, sample: np.ndarray
    ) -> LookAlikes:
        """Make a ball around each no photo that keeps clear of the photos that surely show the concept."""
        no, yes = examples.seen.only(~examples.yes), examples.seen.only(examples.yes)
        if not (len(no.embeddings) and len(sample)):
            return LookAlikes.none(self._model.record.embedding_width)
        in_sample = columns_at(self._catalogue, ["embedding"], sample.tolist()).embedding
        balls = LookAlikes.around(no.embeddings, self._judged(no, column)[0], yes.embeddings, in_sample)
        radii, confident = [balls.radii], np.full(len(self._catalogue), np.nan, np.float32)
        confident[rest] = found.known[rest]

        def narrow(at: np.ndarray | slice, rows: Rows) -> None:
            radii.append(balls.radii_sparing(rows.embedding, confident[at]))

        with one_blas_thread():
            self._catalogue.read_all(["embedding"], narrow, confident > 0)
        return balls._replace(radii=np.min(radii, 0))

    def _excluded(self, taught: Taught, found: Evidence) -> np.ndarray:
        excluded = np.zeros(len(self._catalogue), bool)

        def test(at: np.ndarray | slice, rows: Rows) -> None:
            excluded[at] = taught.excluded(rows.embedding, found.only(at))

        if taught.look_alikes is not None and len(taught.look_alikes.radii):
            with one_blas_thread():
                self._catalogue.read_all(["embedding"], test, ~np.isnan(found.known))
        return excluded

    def _fitted(
        self,
        concept: str,
        column: int | None,
        answers: TaughtExamples,
        found: Evidence,
        rest: np.ndarray,
        sample: np.ndarray,
    ) -> Lesson:
        """Fills in what is ``found`` in each row for the lesson that it returns."""
        catalogue = self._catalogue
        seen = seen_in(columns_at(catalogue, _SEEN, sample.tolist()))
        background = Background(seen, coding_in(catalogue, self._model), self._model.record.lexicon)
        learner = Learner(background, self._text(concept, column), answers.seen, answers.yes, column is not None)
        draft = learner.draft(
            learner.blank.evidence(answers.seen, *self._judged(answers.seen, column), self._compiled),
            learner.blank.evidence(seen, found.known[sample], found.ceiling[sample], self._compiled),
        )

        def look(at: np.ndarray | slice, rows: Rows) -> None:
            evidence = draft.evidence(seen_in(rows), found.known[at], found.ceiling[at], self._compiled)
            found.name[at], found.look[at], found.whole[at] = evidence[:3]
            bar.update(len(rows))

        def look_again(at: np.ndarray | slice, rows: Rows) -> None:
            found.whole[at] = rows.embedding.astype(np.float32) @ lesson.whole

        with one_blas_thread(), progress_bar(f"teaching {concept}", len(catalogue), self._progress) as bar:
            catalogue.read_all(_SEEN[: 1 + bool(draft.coding)], look, catalogue.embedded)
        calibrated = learner.calibrated(draft, found.only(rest))
        found.whole[:] *= calibrated.weight
        doubtful = rest[doubtful_rows(calibrated.log_odds(found)[rest])]
        embeddings = columns_at(catalogue, ["embedding"], doubtful.tolist()).embedding
        if (lesson := learner.refined(calibrated, found.only(doubtful), embeddings)) is not calibrated:
            with one_blas_thread():
                catalogue.read_all(["embedding"], look_again)
        return lesson

    def _stored(self, column: int | None) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the model's score or -1, and the least of its best scores."""
        own, floor = np.full(len(self._catalogue), -1, np.float32), np.ones(len(self._catalogue), np.float32)

        def note_scores(at: np.ndarray | slice, rows: Rows) -> None:
            own[at], floor[at] = scores_for(tags := untaught_tags(rows), column or 0), tags.score[:, -1]

        if column is not None:
            self._catalogue.read_all([*TAG_COLUMNS, *TAUGHT_COLUMNS], note_scores)
        return own, floor

    def _judged(self, seen: Seen, column: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The ``known`` and ``ceiling`` of examples, which need not have rows."""
        model, ones = self._model, np.ones(len(seen.embeddings), np.float32)
        if column is None or (model.has_cells and seen.codes is None):
            return known_and_ceiling(ones, ones, None)
        scores = model.score_embeddings(seen.embeddings, codes=seen.codes).scores[:, column]
        return known_and_ceiling(scores, ones, model.thresholds[column])

    def _text(self, concept: str, column: int | None) -> np.ndarray:
        model = self._model
        if column is not None and (lexicon := model.record.lexicon):
            return lexicon.texts[lexicon.rows[column]].astype(np.float32)
        if model.spec and model.spec.reads_text:
            return unit(model.embed_text([prompt.format(concept) for prompt in PROMPTS]).sum(0))
        return np.zeros(model.record.embedding_width, np.float32)

    @cached_property
    def _compiled(self) -> bool:
        return len(self._catalogue) >= COMPILED_ROWS
