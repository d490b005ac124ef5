"""Trains concept heads against an index's rows, and scores all rows with them."""

import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.core.progress import progress_bar
from gpu_hcp.index.columns import Rows
from gpu_hcp.index.tags import TAG_COLUMNS, TAUGHT_COLUMNS, embeddings_in, scores_for, untaught_tags
from gpu_hcp.model.model import Model
from gpu_hcp.model.taught import TaughtConcept, known_and_ceiling
from gpu_hcp.model.taught_examples import TaughtExamples
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.lookup import columns_at
from gpu_hcp.tagging.background import Background
from gpu_hcp.tagging.concept_head import ConceptHead, Evidence, PhotoEmbeddings
from gpu_hcp.tagging.concept_learning import SAMPLE_PHOTOS, ConceptLearner, doubtful_rows
from gpu_hcp.tagging.look_alikes import LookAlikes
from gpu_hcp.teaching.aliases import alias_column, meanings_of
from gpu_hcp.teaching.examples import codec_of

COMPILED_ROWS = 2048
"""From this many rows on, the compiled kernel saves more time than it takes to load."""
MIN_BACKGROUND = 4
"""With fewer unanswered rows than this, the answered ones serve as background too."""
_NEVER_LOG_ODDS = -60.0
_EMBEDDING_COLUMNS = "embedding", "code"


class ConceptTrainer:
    """Learns concepts on top of the untaught ``model``, which scored the rows. They may hold taught scores too."""

    def __init__(self, catalogue: Catalogue, model: Model, progress: bool) -> None:
        self._catalogue, self._model, self._progress = catalogue, model, progress

    def learn(
        self, concept: str, examples: TaughtExamples, yes_rows: Sequence[int], no_rows: Sequence[int]
    ) -> tuple[TaughtConcept, np.ndarray]:
        """Learn a concept from examples, and return it with every row's score."""
        model, catalogue = self._model, self._catalogue
        usable = examples.only(np.flatnonzero(examples.seen.embeddings.any(1)))
        column = model.concepts.index(concept) if concept in model.concepts else alias_column(concept, usable, model)
        threshold = None if column is None else model.thresholds[column]
        base_scores, floor = self._stored_scores(column)
        if lost := len(examples) - len(usable):
            message = "gpu-hcp: examples of %r whose photos are gone, so that this model cannot learn from them: %d"
            logging.getLogger("gpu_hcp").warning(message, concept, lost)
        # One negative example cannot show where a concept ends, and a head that is fitted to it shifts at random.
        lone_negative = column is None and (~usable.yes).sum() == 1
        answered = yes_rows if lone_negative else [*yes_rows, *no_rows]
        embedded_rows = np.flatnonzero(catalogue.embedded & catalogue.usable)
        background_rows = embedded_rows[~np.isin(embedded_rows, answered)]
        background_rows = background_rows if len(background_rows) >= MIN_BACKGROUND else embedded_rows
        name, look, whole = np.zeros((3, len(catalogue)), np.float32)
        evidence = Evidence(name, look, whole, *known_and_ceiling(base_scores, floor, threshold))
        sample = np.sort(
            np.random.default_rng(0).choice(background_rows, min(len(background_rows), SAMPLE_PHOTOS), replace=False)
        )
        if len(background_rows) and (len(usable) if column is not None else usable.yes.any()):
            fitted_to = usable.only(np.flatnonzero(usable.yes)) if lone_negative else usable
            head = self._fit_head(concept, column, fitted_to, evidence, background_rows, sample)
        else:
            blank = np.zeros(model.record.embedding_width, np.float32)
            head = ConceptHead(
                blank,
                blank,
                blank,
                None,
                _NEVER_LOG_ODDS,
                float(column is not None),
                0,
                _NEVER_LOG_ODDS if column is None else 0.0,
            )
        alias_of = None if column is None or concept in model.concepts else model.concepts[column]
        taught = TaughtConcept(head, corrects=column is not None, alias_of=alias_of)
        if taught.corrects or lone_negative:
            balls = self._look_alikes(taught, column, usable, evidence, background_rows, sample)
            taught = taught._replace(look_alikes=balls)
        scores = taught.scores(evidence, base_scores, threshold, self._excluded(taught, evidence))
        return taught, np.where(catalogue.embedded, scores, base_scores.clip(0))

    def _look_alikes(
        self,
        taught: TaughtConcept,
        column: int | None,
        examples: TaughtExamples,
        evidence: Evidence,
        background_rows: np.ndarray,
        sample: np.ndarray,
    ) -> LookAlikes:
        """Make a ball in embedding space around each negative example, small enough to spare confident positives."""
        no, yes = examples.seen.only(~examples.yes), examples.seen.only(examples.yes)
        if not (len(no.embeddings) and len(sample)):
            return LookAlikes.none(self._model.record.embedding_width)
        in_sample = columns_at(self._catalogue, ["embedding"], sample.tolist()).embedding
        log_odds, ceiling = self._example_evidence(no, column)
        if not taught.corrects:
            log_odds = taught.head.log_odds(taught.head.evidence(no, log_odds, ceiling, self._compiled))
        balls = LookAlikes.around(no.embeddings, log_odds, yes.embeddings, in_sample)
        radii, confident = [balls.radii], np.full(len(self._catalogue), np.nan, np.float32)
        confident[background_rows] = taught.log_odds_to_lower(evidence)[background_rows]

        def narrow(positions: np.ndarray | slice, rows: Rows) -> None:
            radii.append(balls.radii_avoiding(rows.embedding, confident[positions]))

        with one_blas_thread():
            self._catalogue.read_all(["embedding"], narrow, confident > 0)
        return balls._replace(radii=np.min(radii, 0))

    def _excluded(self, taught: TaughtConcept, evidence: Evidence) -> np.ndarray:
        """Return bool [rows]: the rows that resemble a negative example."""
        excluded = np.zeros(len(self._catalogue), bool)

        def mark_excluded(positions: np.ndarray | slice, rows: Rows) -> None:
            excluded[positions] = taught.excluded(rows.embedding, evidence.only(positions))

        if taught.look_alikes is not None and len(taught.look_alikes.radii):
            with one_blas_thread():
                self._catalogue.read_all(["embedding"], mark_excluded, ~np.isnan(taught.log_odds_to_lower(evidence)))
        return excluded

    def _fit_head(
        self,
        concept: str,
        column: int | None,
        examples: TaughtExamples,
        evidence: Evidence,
        background_rows: np.ndarray,
        sample: np.ndarray,
    ) -> ConceptHead:
        """Fit and calibrate a concept head, and fill in ``evidence`` with its terms for every row."""
        catalogue = self._catalogue
        sampled = embeddings_in(columns_at(catalogue, _EMBEDDING_COLUMNS, sample.tolist()))
        background = Background(sampled, codec_of(catalogue, self._model), self._model.record.lexicon)
        learner = ConceptLearner(
            background, self._text_embedding(concept, column), examples.seen, examples.yes, column is not None
        )
        draft = learner.draft(
            learner.blank.evidence(examples.seen, *self._example_evidence(examples.seen, column), self._compiled),
            learner.blank.evidence(sampled, evidence.known[sample], evidence.ceiling[sample], self._compiled),
        )

        def score_rows(positions: np.ndarray | slice, rows: Rows) -> None:
            terms = draft.evidence(
                embeddings_in(rows), evidence.known[positions], evidence.ceiling[positions], self._compiled
            )
            evidence.name[positions], evidence.look[positions], evidence.whole[positions] = terms[:3]
            bar.update(len(rows))

        def rescore_rows(positions: np.ndarray | slice, rows: Rows) -> None:
            evidence.whole[positions] = rows.embedding.astype(np.float32) @ head.whole

        with one_blas_thread(), progress_bar(f"teaching {concept}", len(catalogue), self._progress) as bar:
            catalogue.read_all(_EMBEDDING_COLUMNS if draft.coding else ["embedding"], score_rows, catalogue.embedded)
        calibrated = learner.calibrated(draft, evidence.only(background_rows))
        evidence.whole[:] *= calibrated.weight
        uncertain = background_rows[doubtful_rows(calibrated.log_odds(evidence)[background_rows])]
        embeddings = columns_at(catalogue, ["embedding"], uncertain.tolist()).embedding
        if (head := learner.refined(calibrated, evidence.only(uncertain), embeddings)) is not calibrated:
            with one_blas_thread():
                catalogue.read_all(["embedding"], rescore_rows)
        return head

    def _stored_scores(self, column: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's untaught score for the concept (-1 if not stored), and the lowest of its best scores."""
        base_scores, floor = np.full(len(self._catalogue), -1, np.float32), np.ones(len(self._catalogue), np.float32)

        def note_scores(positions: np.ndarray | slice, rows: Rows) -> None:
            tags = untaught_tags(rows)
            base_scores[positions], floor[positions] = scores_for(tags, column or 0), tags.score[:, -1]

        if column is not None:
            self._catalogue.read_all([*TAG_COLUMNS, *TAUGHT_COLUMNS], note_scores)
        return base_scores, floor

    def _example_evidence(self, photos: PhotoEmbeddings, column: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``known`` and ``ceiling`` terms of examples, from their embeddings, as they may have no rows."""
        model, ones = self._model, np.ones(len(photos.embeddings), np.float32)
        if column is None or (model.has_patches and photos.codes is None):
            return known_and_ceiling(ones, ones, None)
        scores = model.score_embeddings(photos.embeddings, codes=photos.codes)["scores"][:, column]
        return known_and_ceiling(scores, ones, model.thresholds[column])

    def _text_embedding(self, concept: str, column: int | None) -> np.ndarray:
        """Return the embedding [d] of the concept's name, or zeros if the backbone has no text encoder."""
        model = self._model
        if column is not None and (lexicon := model.record.lexicon):
            return lexicon.texts[lexicon.rows[column]].astype(np.float32)
        if model.spec and model.spec.reads_text:
            # A meaning that is one of the model's concepts has been ruled out by the examples, in ``alias_column``.
            meanings = [meaning for meaning in meanings_of(concept, model) if meaning not in model.concepts]
            return model.name_embedding(meanings[0] if meanings else concept)
        return np.zeros(model.record.embedding_width, np.float32)

    @cached_property
    def _compiled(self) -> bool:
        return len(self._catalogue) >= COMPILED_ROWS
