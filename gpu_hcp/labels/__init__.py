"""Reads label files, predictions, vocabularies and corpora."""

from gpu_hcp.labels.records import Box, LabelledImage, Labels, Skipped
from gpu_hcp.labels.remote import read_labels
from gpu_hcp.labels.scores import Scores, read_scores
from gpu_hcp.labels.shapes import BOX_FRAMES, check_box_frame, upright_boxes
from gpu_hcp.labels.vocabulary import Vocabulary, Words, as_vocabulary, read_vocabulary
from gpu_hcp.labels.words import (
    MAX_CONCEPTS,
    concept_name,
    read_tag_corpus,
    read_text_corpus,
)

__all__ = [
    "BOX_FRAMES",
    "MAX_CONCEPTS",
    "Box",
    "LabelledImage",
    "Labels",
    "Scores",
    "Skipped",
    "Vocabulary",
    "Words",
    "as_vocabulary",
    "check_box_frame",
    "concept_name",
    "read_labels",
    "read_scores",
    "read_tag_corpus",
    "read_text_corpus",
    "read_vocabulary",
    "upright_boxes",
]
