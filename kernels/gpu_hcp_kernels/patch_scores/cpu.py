"""A byte of a plane is spread to eight bytes by one look-up, so that the products are plain vector loops."""

import numpy as np

from gpu_hcp_kernels.simd import kernel

_SPREAD = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little").view(np.uint64)[:, 0].copy()


def best_shares(codes: np.ndarray, parts: np.ndarray, direction: np.ndarray, with_totals: bool = True) -> np.ndarray:
    """float32 [n]. ``parts`` [4, 3] has the rows, columns and bits of the mean, regions, shares and totals."""
    scales = codes[:, : 2 * (3 + 2 * parts[1, 0])].copy().view(np.float16).astype(np.float32)
    scales[:, 1:3] *= with_totals
    found, shown = np.empty(len(codes), np.float32), np.ascontiguousarray(codes).view()
    shown.flags.writeable = False  # As a mapped file is, so that one compiled form serves.
    _best_shares(shown, scales, parts, direction.astype(np.float32), found)
    return found


@kernel
def _best_shares(
    codes: np.ndarray, scales: np.ndarray, parts: np.ndarray, direction: np.ndarray, found: np.ndarray
) -> None:
    regions, width, patches = parts[1, 0], parts[1, 1], parts[2, 1]
    words = np.empty((max(width, patches) * regions + 7) // 8, np.uint64)
    levels, along, logits = words.view(np.uint8), np.empty(regions, np.float32), np.empty(patches, np.float32)
    total = direction.sum()
    for photo in range(len(codes)):
        code, scale = codes[photo], scales[photo]
        at = _unpack(code, 2 * len(scale), parts[0], words)
        common = scale[0] * (_product(levels[:width], direction) - _middle(parts[0]) * total) - scale[1]
        at = _unpack(code, at, parts[1], words)
        for region in range(regions):
            product = _product(levels[region * width : (region + 1) * width], direction)
            along[region] = (product - _middle(parts[1]) * total) / width
            common += along[region] * scale[3 + region]
        at = _unpack(code, at, parts[2], words)
        logits[:] = common
        for region in range(regions):
            _add(logits, levels[region * patches : (region + 1) * patches], along[region] * scale[3 + regions + region])
        _unpack(code, at, parts[3], words)
        _add(logits, levels[:patches], -scale[2])
        best, second = max(logits[0], logits[1]), min(logits[0], logits[1])
        for cell in range(2, patches):
            best, second = max(best, logits[cell]), max(second, min(best, logits[cell]))
        found[photo] = (best + second) / 2


@kernel
def _unpack(code: np.ndarray, at: int, part: np.ndarray, words: np.ndarray) -> int:
    """A byte for each level. Returns where the next part starts."""
    size = (part[0] * part[1] + 7) // 8
    words[:size] = 0
    for bit in range(part[2]):
        plane = code[at + bit * size : at + (bit + 1) * size]
        for byte in range(size):
            words[byte] |= _SPREAD[plane[byte]] << np.uint64(bit)
    return at + part[2] * size


@kernel
def _middle(part: np.ndarray) -> np.float32:
    return np.float32(((1 << part[2]) - 1) / 2)


@kernel
def _product(levels: np.ndarray, direction: np.ndarray) -> np.float32:
    total = np.float32(0)
    for place in range(len(levels)):
        total += np.float32(levels[place]) * direction[place]
    return total


@kernel
def _add(logits: np.ndarray, levels: np.ndarray, weight: np.float32) -> None:
    for cell in range(len(levels)):
        logits[cell] += weight * np.float32(levels[cell])
