"""Word scores from blobs. Each takes training ``blobs`` [n, B] and ``words`` [n, V], and ``queries`` [q, B]."""

import numpy as np
from scipy.special import softmax


def co_occurrence(blobs: np.ndarray, words: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """CO (Mori and others): every blob inherits its photo's words, and a query sums its blobs' shares."""
    return queries @ _rows_to_one(blobs.T @ words)


def translation(blobs: np.ndarray, words: np.ndarray, queries: np.ndarray, rounds: int = 30) -> np.ndarray:
    """MT (Duygulu and others): a word table fitted by EM, as in IBM model 1. Each blob names its likeliest word."""
    table = _rows_to_one(blobs.T @ words)
    for _ in range(rounds):
        table = _rows_to_one(table * (blobs.T @ (words / np.maximum(blobs @ table, 1e-12))))
    scores = (queries[:, :, None] * (table * (table == table.max(1, keepdims=True)))).max(1)
    return np.where(scores > 0, scores, -np.inf)


def relevance_model(blobs: np.ndarray, words: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """CMRM (Jeon and others): training photos vote by how well they explain the query, at that paper's smoothing."""
    lengths = (blobs.sum(1) + words.sum(1))[:, None]

    def smoothed(counts: np.ndarray, share: float) -> np.ndarray:
        return (1 - share) * counts / lengths + share * (counts.sum(0) + 1e-9) / lengths.sum()

    return softmax(queries @ np.log(smoothed(blobs, 0.9)).T, axis=1) @ smoothed(words, 0.1)


def _rows_to_one(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(1, keepdims=True), 1e-12)
