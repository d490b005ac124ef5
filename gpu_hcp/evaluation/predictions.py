"""Pairs true tags with predicted scores, from photos, an ARFF file or a file of scores."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.errors import InputError
from gpu_hcp.core.files import StrPath
from gpu_hcp.labels import Labels, Skipped, read_scores
from gpu_hcp.labels.arff import read_arff
from gpu_hcp.labels.records import tag_matrix
from gpu_hcp.model.model import Model
from gpu_hcp.readers import LoaderOptions, Source


class Predictions(NamedTuple):
    """The true tags and predicted scores of the photos that are evaluated."""

    images: list[str]
    tags: list[tuple[str, ...]]
    """Each image's true concepts, which may include some outside ``concepts``."""
    concepts: list[str]
    scores: np.ndarray
    """float [images, concepts], with -inf where there is no prediction."""
    skipped: list[Skipped]
    embeddings: np.ndarray | None = None
    """[images, dimensions], if the model computes embeddings from photos."""
    unsure: Sequence[tuple[str, ...]] = ()
    """Each image's concepts that count as neither present nor absent."""

    def unsure_of(self, concepts: list[str]) -> np.ndarray | None:
        """Return bool [images, concepts] for the pairs that count neither way, or None if no photo has any."""
        return tag_matrix(self.unsure, concepts) & ~tag_matrix(self.tags, concepts) if any(self.unsure) else None

    def aligned(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the concepts, the scores [images, concepts] and the bool truth [images, concepts].

        The predicted concepts come first. Those that occur only in the truth follow, with scores of -inf.
        """
        unknown = sorted({tag for tags in self.tags for tag in tags} - set(self.concepts))
        scores = np.pad(self.scores, ((0, 0), (0, len(unknown))), constant_values=-np.inf)
        return self.concepts + unknown, scores, tag_matrix(self.tags, self.concepts + unknown)


def from_photos(labels: Labels, model: Model, refine: str | None, strict: bool, reading: LoaderOptions) -> Predictions:
    """Score the labelled photos with a model. One that cannot be read is skipped, or with ``strict`` is an error."""
    sources = [Source.of_file(image.path) for image in labels.images]
    truth, skipped = iter(labels.images), list(labels.skipped)
    kept, scores, embeddings = [], [], []
    with closing(model.score_batches(sources, reading, refine=refine)) as batches:
        for batch in batches:
            for photo, image in zip(batch.photos(), truth, strict=False):
                if photo.error is None:
                    kept.append(image)
                elif strict:
                    raise InputError(f"{image.path}: {photo.error}. Correct it, or drop --strict to skip it")
                else:
                    skipped.append(Skipped(str(image.path), photo.error))
            scores.append(batch.scores)
            if "embedding" in batch.columns:
                embeddings.append(batch.embedding)
    if not kept:
        raise InputError(f"{skipped[-1].item}: {skipped[-1].reason}. No labelled photo can be read")
    names, tags = [str(image.path) for image in kept], [image.concepts for image in kept]
    stacked = np.concatenate(embeddings) if embeddings else None
    return Predictions(
        names, tags, model.concepts, np.concatenate(scores), skipped, stacked, [image.unsure for image in kept]
    )


def from_arff(path: StrPath, model: Model, refine: str | None, strict: bool) -> Predictions:
    """Score the rows of an ARFF file with a model that was trained on the same feature columns (blobs)."""
    if model.record.blob_names is None:
        raise InputError(f"{path} holds ready-made blobs, but the model was trained on photos. Give photos")
    table = read_arff(path, blobs=model.record.blob_names, strict=strict)
    names = np.array(table.concepts, object)
    return Predictions(
        [f"row {number + 1}" for number in range(len(table.truth))],
        [tuple(names[row]) for row in table.truth],
        model.concepts,
        model.score_embeddings(table.blobs, refine)["scores"],
        table.skipped,
    )


def from_file(labels: Labels, path: StrPath, model: Model | None, walk: bool, strict: bool) -> Predictions:
    """Match a file of scores to the labelled photos.

    With a model, the columns are arranged as its concepts, and ``walk`` refines the scores by its random walk.
    """
    given = read_scores(path)
    pairs = list(zip(labels.images, given.rows_for([image.path for image in labels.images]), strict=True))
    lacking = [Skipped(str(image.path), f"{path} has no scores for it") for image, row in pairs if row is None]
    if lacking and (strict or len(lacking) == len(pairs)):
        raise InputError(f"{lacking[0].item}: {lacking[0].reason}. Give scores with the labels' photo names")
    kept = [image for image, row in pairs if row is not None]
    concepts, scores = given.concepts, given.values[[row for _, row in pairs if row is not None]]
    if model is not None:
        concepts, scores = model.concepts, model.check_scores(scores, concepts)
        scores = model.refine(scores) if walk else scores
    # A concept that the file omits for a photo, as a file of the top 5 does, counts as not predicted.
    scores = np.where(scores > 0, scores, -np.inf)
    names, tags = [str(image.path) for image in kept], [image.concepts for image in kept]
    return Predictions(names, tags, concepts, scores, labels.skipped + lacking, unsure=[image.unsure for image in kept])
