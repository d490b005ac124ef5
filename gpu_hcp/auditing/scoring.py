"""Estimates the probability of an error in every label of one part of the photos."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gpu_hcp.auditing.errors import error_probabilities
from gpu_hcp.auditing.held_out import Copies, held_out_scores
from gpu_hcp.collection import Index
from gpu_hcp.core.arrays import on_host
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import stages_of_a_model
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.labels import LabelledImage, Labels, Skipped, Vocabulary
from gpu_hcp.labels.records import tag_matrix
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.linear import Linear
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.training.dataset import PhotoReader
from gpu_hcp.training.from_index import indexed_examples
from gpu_hcp.training.validation import MIN_PHOTOS


class ScoredPart(NamedTuple):
    """The n photos of a part that could be checked, and the V concepts that occur in it."""

    images: list[LabelledImage]
    concepts: list[str]
    given: np.ndarray
    """bool [n, V]: the labels."""
    errors: np.ndarray
    """float32 [n, V]: the probability that a given label is wrong, or that an absent one is missing."""
    skipped: list[Skipped]


class PartScorer:
    """Scores labelled photos from an index's stored features. Those that it lacks are read and encoded."""

    def __init__(self, index: Index, words: Vocabulary, device: str, strict: bool, reading: LoaderOptions) -> None:
        assert index.model.spec is not None
        device = checked_device(device, stages_of_a_model(has_backbone=True, has_image_kernels=False))
        self._index, self._words = index, words
        self._backbone = Backbone(index.model.spec, device)
        self._reader = PhotoReader(Labels([], []), device, strict=strict, reading=reading)

    def score(self, images: list[LabelledImage]) -> ScoredPart:
        """Return the probabilities of errors. Raises InputError if there are too few photos to learn from."""
        if not any(image.concepts for image in images):
            nothing = np.zeros((len(images), 0))
            return ScoredPart(images, [], nothing.astype(bool), nothing, [])
        images, examples, skipped = self.examples(images)
        copies = Copies.among(examples)
        if len(copies.originals) < MIN_PHOTOS:
            raise InputError(
                f"an audit needs {MIN_PHOTOS} different photos or more, and found {len(copies.originals)}. "
                "Give more labelled photos"
            )
        given, scores = on_host(examples.truth), held_out_scores(examples, copies)
        unsure = np.zeros_like(given) if examples.unsure is None else on_host(examples.unsure)
        errors = error_probabilities(scores, given, unsure, copies)
        return ScoredPart(images, examples.concepts, given, errors, skipped)

    def examples(self, images: list[LabelledImage]) -> tuple[list[LabelledImage], Examples, list[Skipped]]:
        """Return the photos that are indexed or readable, their examples for the linear scorer, and the others."""
        concepts = sorted({concept for image in images for concept in image.concepts})
        # Boxes are left out, as the index lacks the orientations that they may need, and most formats have none.
        reader = replace(self._reader, labels=Labels([replace(image, boxes=()) for image in images], concepts))
        examples, skipped = indexed_examples(reader, self._index, concepts, self._backbone)
        unreadable = {item for item, _ in skipped}
        images = [image for image in images if str(image.path) not in unreadable]
        if any(image.unsure for image in images):
            unsure = torch.from_numpy(tag_matrix([image.unsure for image in images], concepts))
            examples = replace(examples, unsure=unsure.to(reader.device))
        if self._backbone.spec.reads_text:
            vocabulary = replace(self._words, concepts=concepts)
            names = ZeroShot.of(vocabulary, self._backbone, reader.reading.progress).first_stage()
            examples = replace(examples, names=replace(names, coding=None) if examples.features.codes is None else names)
        return images, Linear.prepared(examples, Options()), skipped
