"""Recognises screenshots, documents and drawings from a preset's embedding, by zero-shot classification.

The embeddings of the ``PROMPTS`` ship with the package. Run ``scripts/embed_non_photo_prompts.py`` after changing them,
and raise the version of the analyzer ``quality``.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.core.flags import NON_PHOTO_FLAGS, bits_of

SHIPPED = Path(__file__).with_name("non_photos.npz")
PROMPTS = {
    "screenshot": (
        "a screenshot.",
        "a screenshot of a website.",
        "a screenshot of a web page with text.",
        "a screenshot of a phone app.",
        "a screenshot of a chat conversation with text messages.",
        "a screenshot of a messaging app with chat bubbles.",
        "a screenshot of a phone screen with a status bar.",
        "a screenshot of a social media post.",
        "a screenshot of a software window.",
        "a screenshot of a dialog box with settings.",
        "a screenshot of a menu in a program.",
        "a screenshot of a computer desktop.",
        "a screenshot of a spreadsheet.",
        "a screenshot of source code in an editor.",
        "a screenshot of a terminal.",
        "a screenshot of a map application.",
        "a screenshot of an email.",
    ),
    "document": (
        "a scanned document.",
        "a page of printed text.",
        "a page of a book.",
        "a page of a scientific paper.",
        "a newspaper page.",
        "a printed letter on paper.",
        "a receipt.",
        "an invoice.",
        "a filled-in paper form.",
        "a page of handwritten notes.",
        "a photo of a sheet of paper with text.",
        "a certificate.",
        "a page of sheet music.",
        "a presentation slide with text.",
    ),
    "drawing": (
        "a drawing.",
        "a pencil sketch.",
        "a black and white line drawing.",
        "a cartoon.",
        "a comic strip.",
        "an anime illustration.",
        "clip art.",
        "clip art of an animal.",
        "clip art of a person.",
        "clip art of an object.",
        "a vector illustration.",
        "a digital illustration.",
        "a painting.",
        "an icon.",
        "a logo.",
        "a diagram.",
        "a chart.",
        "a graph with axes.",
    ),
    "photo": (
        "a photo.",
        "a blurry photo.",
        "a dark photo.",
        "an overexposed photo.",
        "a black and white photo.",
        "an old photograph.",
        "a close-up photo.",
        "an aerial photo.",
        "a product photo on a white background.",
        "a photo of a person.",
        "a photo of people.",
        "a photo of a child.",
        "a photo of people playing a sport.",
        "a photo of an animal.",
        "a photo of a bird.",
        "a photo of a plant.",
        "a photo of food.",
        "a photo of an object.",
        "a photo of a vehicle.",
        "a photo of a room.",
        "a photo of a building.",
        "a photo of a street.",
        "a photo of a landscape.",
        "a photo of the sky.",
        "a photo of the sea.",
        "a photo taken at night.",
        "a photo of a texture.",
        "a photo of a statue.",
        "a photo of a sign.",
        "a photo of a wall with pictures or graffiti.",
        "a photo of a computer on a desk.",
        "a photo of a phone.",
        "a photo of a television.",
        "a photo of books and papers on a table.",
    ),
}
LOGIT_SCALE = 100
PHOTO_ODDS = 2.7
"""A flag's prompts must be this many times as likely as those of a photo, on average, under a softmax over all."""


class _Shipped(NamedTuple):
    embeddings: np.ndarray
    """float32 [prompts, d], in the order of ``PROMPTS``."""
    spaces: list[str]


def can_recognise(space: str | None) -> bool:
    """Return whether the shipped embeddings fit this embedding space."""
    return space is not None and space in _shipped().spaces


def flags_of(embedding: np.ndarray) -> np.ndarray:
    """Return uint8 [n]: for each unit embedding, the bit of one of the ``NON_PHOTO_FLAGS``, or 0 for a photo."""
    with one_blas_thread():
        weights = np.exp(LOGIT_SCALE * (embedding.astype(np.float32) @ _shipped().embeddings.T), dtype=float)
    ends = np.cumsum(list(map(len, PROMPTS.values())))
    means = {name: part.mean(1) for name, part in zip(PROMPTS, np.split(weights, ends[:-1], 1), strict=True)}
    best = np.argmax([PHOTO_ODDS * means["photo"], *(means[name] for name in NON_PHOTO_FLAGS)], 0)
    return np.array([0, *map(bits_of, NON_PHOTO_FLAGS)], np.uint8)[best]


@cache
def _shipped() -> _Shipped:
    with np.load(SHIPPED) as file:
        return _Shipped(file["embeddings"].astype(np.float32), file["spaces"].tolist())
