"""Patch evidence on the CPU. Four patches share each load of the words' logits, and their rows stay in the cache."""

import numpy as np

from gpu_hcp_kernels.simd import LANES, iota, kernel, load, splat, store, total, vexp, vmax, vmin

_PATCHES = 4


def evidence_of_codes(word_logits: np.ndarray, coefficients: np.ndarray, background: int) -> np.ndarray:
    count, rank, words = word_logits.shape
    padded = np.zeros((count, rank, words + -words % LANES), np.float32)
    padded[..., :words] = word_logits
    evidence = np.zeros((count, 3, padded.shape[2]), np.float32)
    _evidence(padded, np.ascontiguousarray(coefficients), background, evidence)
    return evidence[..., :words]


@kernel
def _evidence(word_logits: np.ndarray, coefficients: np.ndarray, background: int, evidence: np.ndarray) -> None:
    (_, patches, rank), words = coefficients.shape, word_logits.shape[2]
    exponentials = np.empty((_PATCHES, words), np.float32)
    for photo in range(len(word_logits)):
        logits, weights = word_logits[photo], coefficients[photo]
        for first in range(0, patches, _PATCHES):
            p, q, r, s = first, min(first + 1, patches - 1), min(first + 2, patches - 1), min(first + 3, patches - 1)
            for word in range(0, words, LANES):
                in_p = in_q = in_r = in_s = splat(0)
                for part in range(rank):
                    lanes = load(logits, part * words + word)
                    in_p, in_q = in_p + lanes * weights[p, part], in_q + lanes * weights[q, part]
                    in_r, in_s = in_r + lanes * weights[r, part], in_s + lanes * weights[s, part]
                store(exponentials, word, vexp(in_p))
                store(exponentials, words + word, vexp(in_q))
                store(exponentials, 2 * words + word, vexp(in_r))
                store(exponentials, 3 * words + word, vexp(in_s))
            for patch in range(min(_PATCHES, patches - first)):
                _add_patch(exponentials[patch], background, evidence[photo])


@kernel
def _add_patch(exponentials: np.ndarray, background: int, evidence: np.ndarray) -> None:
    """Normalise one patch's exponentials [t], and update a photo's ``evidence`` [3, t] with them."""
    words, sums = len(exponentials), splat(0)
    for word in range(0, background, LANES):
        sums += load(exponentials, word) * (iota() < background - word)
    scale = np.float32(1) / total(sums)
    for word in range(0, words, LANES):
        probabilities, best = load(exponentials, word) * scale, load(evidence, word)
        store(evidence, word, vmax(best, probabilities))
        store(evidence, words + word, vmax(load(evidence, words + word), vmin(best, probabilities)))
        store(evidence, 2 * words + word, load(evidence, 2 * words + word) + probabilities)
