"""Learns lessons against an index's rows, and scores all of those with them."""

import logging
from functools import cached_property

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread, unit
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.tags import TAG_COLUMNS, TAUGHT_COLUMNS, scores_for, seen_in, untaught_tags
from gpu_hcp.methods.embedding.background import Background
from gpu_hcp.methods.embedding.learning import SAMPLE_PHOTOS, Learner, doubtful_rows
from gpu_hcp.methods.embedding.lessons import Evidence, Lesson, Seen, probability
from gpu_hcp.methods.embedding.prompts import PROMPTS
from gpu_hcp.model.answers import Answers
from gpu_hcp.model.model import Model
from gpu_hcp.model.taught import Taught, known_and_ceiling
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

    def learn(self, concept: str, answers: Answers) -> tuple[Taught, np.ndarray]:
        """Also gives every row's score."""
        model, catalogue = self._model, self._catalogue
        column = model.concepts.index(concept) if concept in model.concepts else None
        threshold = None if column is None else model.thresholds[column]
        own, floor, places = self._stored(column, answers)
        usable = answers.only(np.flatnonzero(answers.seen.embeddings.any(1)))
        rest = catalogue.embedded & catalogue.usable
        rest = rest & (places < 0) if (rest & (places < 0)).sum() >= LEAST_BACKGROUND else rest
        if lost := len(answers) - len(usable):
            message = "gpu-hcp: examples of %r whose photos are gone, so that this model cannot learn from them: %d"
            logging.getLogger("gpu_hcp").warning(message, concept, lost)
        name, look, whole = np.zeros((3, len(catalogue)), np.float32)
        stored = Evidence(name, look, whole, *known_and_ceiling(own, floor, threshold))
        if rest.any() and (len(usable) if column is not None else usable.yes.any()):
            lesson = self._fitted(concept, column, usable, stored, np.flatnonzero(rest))
        else:
            blank = np.zeros(model.record.embedding_width, np.float32)
            lesson = Lesson(blank, blank, blank, None, _NEVER, float(column is not None), 0, _NEVER * (column is None))
        scores = np.where(catalogue.embedded, probability(lesson.log_odds(stored)), own.clip(0))
        scores[places >= 0] = answers.verdicts[places[places >= 0]]
        return Taught(lesson, answers, column is not None), scores

    def _fitted(self, concept: str, column: int | None, answers: Answers, found: Evidence, rest: np.ndarray) -> Lesson:
        """Fills in what is ``found`` in each row for the lesson that it returns."""
        catalogue = self._catalogue
        sample = np.sort(np.random.default_rng(0).choice(rest, min(len(rest), SAMPLE_PHOTOS), replace=False))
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

    def _stored(self, column: int | None, answers: Answers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row: the model's score or -1, the least of its best scores, and its place in ``answers`` or -1."""
        count = len(self._catalogue)
        own, floor, places = np.full(count, -1, np.float32), np.ones(count, np.float32), np.full(count, -1, np.int32)

        def note_scores(at: np.ndarray | slice, rows: Rows) -> None:
            own[at], floor[at] = scores_for(tags := untaught_tags(rows), column or 0), tags.score[:, -1]

        def note_answers(at: np.ndarray | slice, rows: Rows) -> None:
            if "content_hash" in rows:
                places[at] = answers.places_of(rows.content_hash)

        if column is not None:
            self._catalogue.read_all([*TAG_COLUMNS, *TAUGHT_COLUMNS], note_scores)
        self._catalogue.read_all(["root", "content_hash"], note_answers)
        return own, floor, places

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
