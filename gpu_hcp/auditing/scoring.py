"""Estimates the probability of an error in every label of one part of the photos."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_hcp.auditing.errors import estimate
from gpu_hcp.auditing.held_out import Copies, held_out_scores
from gpu_hcp.collection import Index
from gpu_hcp.core.arrays import beside, on_host
from gpu_hcp.core.errors import InputError
from gpu_hcp.core.kernels import checked_device
from gpu_hcp.core.stages import stages_of_a_model
from gpu_hcp.features.scorer import Examples, Options
from gpu_hcp.labels import LabelledImage, Labels, Skipped, Vocabulary
from gpu_hcp.labels.records import tag_matrix
from gpu_hcp.readers import LoaderOptions
from gpu_hcp.tagging.backbone import Backbone
from gpu_hcp.tagging.linear import AT_ONCE, Linear
from gpu_hcp.tagging.zero_shot import ZeroShot
from gpu_hcp.training.dataset import PhotoReader
from gpu_hcp.training.from_index import indexed_examples
from gpu_hcp.training.validation import MIN_PHOTOS


class ScoredPart(NamedTuple):
    """The n photos of a part that could be checked, and the V concepts that occur in it. Arrays are [n, V]."""

    images: list[LabelledImage]
    concepts: list[str]
    given: np.ndarray
    """bool: the labels."""
    held_out: np.ndarray
    """The cross-validated scores."""
    shown: np.ndarray
    """The probability that the photo shows the concept, from those scores and all other evidence."""
    errors: np.ndarray
    """The probability that a given label is wrong, or that an absent one is missing."""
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
            nothing = np.zeros((len(images), 0), bool)
            return ScoredPart(images, [], nothing, nothing, nothing, nothing, [])
        images, examples, skipped = self._examples(images)
        copies = Copies.among(examples)
        if len(copies.originals) < MIN_PHOTOS:
            raise InputError(
                f"an audit needs {MIN_PHOTOS} different photos or more, and found {len(copies.originals)}. "
                "Give more labelled photos"
            )
        examples, zero_shot = self._with_names(examples)
        given, held_out = on_host(examples.truth), held_out_scores(examples, copies)
        unsure = np.zeros_like(given) if examples.unsure is None else on_host(examples.unsure)
        # Copies with the same labels count once, or they would vouch for each other's co-occurrences.
        keys = np.column_stack([copies.group, np.packbits(given, 1), np.packbits(unsure, 1)])
        _, distinct, back = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        shown, errors = estimate(
            held_out[distinct], None if zero_shot is None else zero_shot[distinct], given[distinct], unsure[distinct]
        )
        return ScoredPart(
            images, examples.concepts, given, held_out, shown[back.ravel()], errors[back.ravel()], skipped
        )

    def _examples(self, images: list[LabelledImage]) -> tuple[list[LabelledImage], Examples, list[Skipped]]:
        """Return the photos that are indexed or readable, their features and labels, and the other photos."""
        concepts = sorted({concept for image in images for concept in image.concepts})
        # Boxes are left out, as placing them can mean reading a photo's orientation from its file.
        reader = replace(self._reader, labels=Labels([replace(image, boxes=()) for image in images], concepts))
        examples, skipped = indexed_examples(reader, self._index, concepts, self._backbone)
        unreadable = {item for item, _ in skipped}
        images = [image for image in images if str(image.path) not in unreadable]
        if any(image.unsure for image in images):
            unsure = tag_matrix([image.unsure for image in images], concepts)
            examples = replace(examples, unsure=beside(unsure, examples.truth) & ~examples.truth)
        return images, examples, skipped

    def _with_names(self, examples: Examples) -> tuple[Examples, np.ndarray | None]:
        """Add the evidence of the concepts' names. Also return calibrated zero-shot scores [n, V], if there are any."""
        if not self._backbone.spec.reads_text:
            return examples, None
        vocabulary = replace(self._words, concepts=examples.concepts)
        names = ZeroShot.of(vocabulary, self._backbone, self._reader.reading.progress)
        if examples.features.codes is None:
            names = replace(names, coding=None, calibrator=None)
        prepared = Linear.prepared(replace(examples, names=names.first_stage()), Options())
        if names.calibrator is None:
            return prepared, None
        chunks = (examples.features[start : start + AT_ONCE] for start in range(0, len(examples), AT_ONCE))
        return prepared, np.concatenate([on_host(names.score(chunk)) for chunk in chunks])
