"""The methods that Tan and Ngo compare with.

Each takes training ``blobs`` [n, B] and ``words`` [n, V], and ``queries`` [q, B], and returns word scores [q, V].
"""

import numpy as np
from scipy.special import softmax


def co_occurrence(blobs: np.ndarray, words: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Score by CO (Mori et al.): blobs inherit their photos' words, and a query sums its blobs' word distributions."""
    return queries @ _rows_to_one(blobs.T @ words)


def translation(blobs: np.ndarray, words: np.ndarray, queries: np.ndarray, rounds: int = 30) -> np.ndarray:
    """Score by MT (Duygulu et al.): each blob gives its likeliest word, in a table fitted by EM as in IBM model 1."""
    table = _rows_to_one(blobs.T @ words)
    for _ in range(rounds):
        table = _rows_to_one(table * (blobs.T @ (words / np.maximum(blobs @ table, 1e-12))))
    scores = (queries[:, :, None] * (table * (table == table.max(1, keepdims=True)))).max(1)
    return np.where(scores > 0, scores, -np.inf)


def relevance_model(blobs: np.ndarray, words: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Score by CMRM (Jeon et al.): training photos vote by the query's likelihood, with that paper's smoothing."""
    lengths = (blobs.sum(1) + words.sum(1))[:, None]

    def smoothed(counts: np.ndarray, smoothing: float) -> np.ndarray:
        return (1 - smoothing) * counts / lengths + smoothing * (counts.sum(0) + 1e-9) / lengths.sum()

    return softmax(queries @ np.log(smoothed(blobs, 0.9)).T, axis=1) @ smoothed(words, 0.1)


def _rows_to_one(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(1, keepdims=True), 1e-12)
