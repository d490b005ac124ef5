"""Patch scores on the CPU. One look-up expands a byte of a bit plane to eight bytes, so the products vectorise."""

import numpy as np

from gpu_hcp_kernels.simd import kernel

_SPREAD = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").view(np.uint64)[:, 0].copy()


def best_patch_scores(
    codes: np.ndarray, parts: np.ndarray, direction: np.ndarray, with_totals: bool = True
) -> np.ndarray:
    """Return the mean of each photo's two highest patch scores for ``direction`` [d], as float32 [n].

    ``codes`` is uint8 [n, bytes]. ``parts`` [4, 3] holds the rows, columns and bits of a code's four parts: the mean
    embedding, the region embeddings, the regions' weights in each patch, and each patch's log-normaliser. With
    ``with_totals`` that normaliser is subtracted, which turns the logits into log-probabilities.
    """
    scales = codes[:, : 2 * (3 + 2 * parts[1, 0])].copy().view(np.float16).astype(np.float32)
    scales[:, 1:3] *= with_totals
    scores, read_only = np.empty(len(codes), np.float32), np.ascontiguousarray(codes).view()
    read_only.flags.writeable = False  # Like a memory-mapped file, so that numba compiles only one signature.
    _best_patch_scores(read_only, scales, parts, direction.astype(np.float32), scores)
    return scores


@kernel
def _best_patch_scores(
    codes: np.ndarray, scales: np.ndarray, parts: np.ndarray, direction: np.ndarray, scores: np.ndarray
) -> None:
    regions, width, patches = parts[1, 0], parts[1, 1], parts[2, 1]
    words = np.empty((max(width, patches) * regions + 7) // 8, np.uint64)
    levels, projections, logits = words.view(np.uint8), np.empty(regions, np.float32), np.empty(patches, np.float32)
    total = direction.sum()
    for photo in range(len(codes)):
        code, scale = codes[photo], scales[photo]
        offset = _unpack(code, 2 * len(scale), parts[0], words)
        common = scale[0] * (_product(levels[:width], direction) - _middle(parts[0]) * total) - scale[1]
        offset = _unpack(code, offset, parts[1], words)
        for region in range(regions):
            product = _product(levels[region * width : (region + 1) * width], direction)
            projections[region] = (product - _middle(parts[1]) * total) / width
            common += projections[region] * scale[3 + region]
        offset = _unpack(code, offset, parts[2], words)
        logits[:] = common
        for region in range(regions):
            _add(
                logits,
                levels[region * patches : (region + 1) * patches],
                projections[region] * scale[3 + regions + region],
            )
        _unpack(code, offset, parts[3], words)
        _add(logits, levels[:patches], -scale[2])
        best, second = max(logits[0], logits[1]), min(logits[0], logits[1])
        for patch in range(2, patches):
            best, second = max(best, logits[patch]), max(second, min(best, logits[patch]))
        scores[photo] = (best + second) / 2


@kernel
def _unpack(code: np.ndarray, offset: int, part: np.ndarray, words: np.ndarray) -> int:
    """Unpack one part's bit planes to a byte per quantised value in ``words``, and return the next part's offset."""
    size = (part[0] * part[1] + 7) // 8
    words[:size] = 0
    for bit in range(part[2]):
        plane = code[offset + bit * size : offset + (bit + 1) * size]
        for byte in range(size):
            words[byte] |= _SPREAD[plane[byte]] << np.uint64(bit)
    return offset + part[2] * size


@kernel
def _middle(part: np.ndarray) -> np.float32:
    """Return the middle of a part's range of quantised values, which stands for zero."""
    return np.float32(((1 << part[2]) - 1) / 2)


@kernel
def _product(levels: np.ndarray, direction: np.ndarray) -> np.float32:
    total = np.float32(0)
    for index in range(len(levels)):
        total += np.float32(levels[index]) * direction[index]
    return total


@kernel
def _add(logits: np.ndarray, levels: np.ndarray, weight: np.float32) -> None:
    for patch in range(len(levels)):
        logits[patch] += weight * np.float32(levels[patch])
