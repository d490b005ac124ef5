"""Makes indexes of parts of an indexed data set, from its tags alone."""

from pathlib import Path

import numpy as np

import gpu_hcp


def confident_scores(index: gpu_hcp.Index) -> tuple[np.ndarray, np.ndarray]:
    """Return the photos' paths [n] in order, and the scores [n, V] of their confident tags, with 0 for the rest."""
    photos = sorted(index.annotations(confident=True), key=lambda photo: photo.image)
    columns = {concept: column for column, concept in enumerate(index.model.concepts)}
    scores = np.zeros((len(photos), len(columns)), np.float32)
    for row, photo in enumerate(photos):
        for concept, score in photo.tags:
            scores[row, columns[concept]] = score
    return np.array([photo.image for photo in photos]), scores


def index_of_scores(folder: Path, model: gpu_hcp.Model, images: np.ndarray, scores: np.ndarray) -> gpu_hcp.Index:
    """Create an index of those photos' tags, without reading the photos. Untagged ones get one score near 0."""
    index = gpu_hcp.Index.create(folder, model)
    index.add_signatures(images.tolist(), np.maximum(scores, 1e-6 * (np.arange(scores.shape[1]) == 0)))
    return index
