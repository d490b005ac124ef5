"""Fingerprints a photo's pixels, to tell whether a file still shows the same picture after its metadata has changed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpu_hcp.analyzers.sketch import COLOUR_DCT_SIZE, dct_coefficients, sketches_of
from gpu_hcp.decode.decoder import decode
from gpu_hcp.decode.pixels import DecodeOptions
from gpu_hcp.metadata.namesakes import is_video_file

_FREQUENCIES = 5
FINGERPRINT_BYTES = _FREQUENCIES**2 + 2 * COLOUR_DCT_SIZE**2
_DECODED_SIDE = 224
_TOLERANCE = 2
"""By how many levels out of 255 a fingerprint may differ between two decoders or two decoding sizes."""
_huge_picture = threading.Lock()


def fingerprints_of(sketches: np.ndarray) -> np.ndarray:
    """Reduce n sketches to uint8 [n, FINGERPRINT_BYTES], invariant to quarter turns and mirroring of the photo.

    A fingerprint holds the magnitudes of the lowest DCT coefficients, which are too few to reveal the picture.
    """
    brightness, colour = dct_coefficients(sketches)
    channels = colour.reshape(len(sketches), 2, COLOUR_DCT_SIZE, COLOUR_DCT_SIZE)
    parts = []
    for coefficients in (brightness[:, :_FREQUENCIES, :_FREQUENCIES], channels[:, 0], channels[:, 1]):
        # Mirroring changes signs, and a quarter turn swaps the axes.
        plain, swapped = np.abs(coefficients), np.abs(coefficients.mT)
        ordered = np.triu(np.maximum(plain, swapped)) + np.tril(np.minimum(plain, swapped), -1)
        parts.append(ordered.reshape(len(sketches), -1))
    return np.hstack(parts).round().clip(0, 255).astype(np.uint8)


def fingerprint_of_file(photo: Path) -> bytes:
    """Decode a photo and return its fingerprint, or no bytes if it cannot be decoded or is a video."""
    if is_video_file(photo):
        return b""
    data = photo.read_bytes()
    try:
        pixels = decode(data, DecodeOptions(_DECODED_SIDE, memory_lock=_one_at_a_time)).pixels
    except Exception:  # A damaged file can raise anything.
        return b""
    return fingerprints_of(sketches_of(pixels[None])).tobytes()


def is_same_picture(first: bytes, second: bytes) -> bool:
    """Tell whether two fingerprints match. An empty one matches any, since nothing shows that the pictures differ."""
    return all(abs(one - other) <= _TOLERANCE for one, other in zip(first, second, strict=False))


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Let only one thread at a time decode a huge photo."""
    with _huge_picture:
        yield
