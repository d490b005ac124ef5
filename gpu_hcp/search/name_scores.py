"""Scores a name that is no concept of an index in its nearest rows, as if the name were among the model's words."""

import numpy as np

from gpu_hcp.core.arrays import one_blas_thread
from gpu_hcp.features.extractor import Features
from gpu_hcp.index.columns import Rows
from gpu_hcp.model.model import Model
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.tagging.lexicon import Lexicon
from gpu_hcp.tagging.zero_shot import ZeroShot

FIRST_BLOCK, LEAST_SHARE = 64, 0.05
"""Scoring a row takes about a millisecond, so the rows are scored nearest first, in blocks that double in size.

Scoring stops after a block in which less than ``LEAST_SHARE`` of the rows would be tagged.
"""


def would_be_tagged(embedding: np.ndarray, rows: np.ndarray, catalogue: Catalogue, model: Model) -> np.ndarray:
    """Return whether the name with this text ``embedding`` would be a confident tag of each of its nearest ``rows``.

    The index must have a preset, and keep regions.
    """
    backbone = model.untaught.text_encoder
    scorer = ZeroShot.of_lexicon(Lexicon.of_one_word(embedding, backbone), backbone)
    assert scorer.calibrator is not None
    threshold, tagged = scorer.calibrator.threshold, np.zeros(len(catalogue), bool)

    def score(numbers: np.ndarray | slice, stored: Rows) -> None:
        scores = scorer.score(Features.of_whole(stored.embedding.astype(np.float32), stored.code))
        tagged[numbers] = scores[:, 0] >= threshold

    start, size = 0, FIRST_BLOCK
    while len(block := rows[start : start + size]):
        chosen = np.zeros(len(catalogue), bool)
        chosen[block] = True
        with one_blas_thread():
            catalogue.read_all(["embedding", "code"], score, chosen)
        if tagged[block].mean() < LEAST_SHARE:
            break
        start, size = start + size, 2 * size
    return tagged[rows]
