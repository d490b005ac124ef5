"""Tells whether the file at a name still shows the same picture, whatever was done to its metadata."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpu_hcp.io.images.decoder import decode
from gpu_hcp.methods.sketches import COLOUR_WAVES, sketches_of, waves_of

_FREQUENCIES = 5
FINGERPRINT_BYTES = _FREQUENCIES**2 + 2 * COLOUR_WAVES**2
_DECODED_SIDE = 224
_TOLERANCE = 2
"""Levels of 255, by which two decoders or two sizes of decoding may differ."""
_huge_picture = threading.Lock()


def fingerprints_of(sketches: np.ndarray) -> np.ndarray:
    """Reduce an index's sketches to uint8 [n, FINGERPRINT_BYTES], which no turning or mirroring of a photo changes.

    A fingerprint holds the magnitudes of the coarsest DCT coefficients, too few to show anything.
    """
    brightness, colour = waves_of(sketches)
    channels = colour.reshape(len(sketches), 2, COLOUR_WAVES, COLOUR_WAVES)
    parts = []
    for coefficients in (brightness[:, :_FREQUENCIES, :_FREQUENCIES], channels[:, 0], channels[:, 1]):
        # Mirroring changes signs, and a quarter turn swaps the axes.
        plain, swapped = np.abs(coefficients), np.abs(coefficients.mT)
        ordered = np.triu(np.maximum(plain, swapped)) + np.tril(np.minimum(plain, swapped), -1)
        parts.append(ordered.reshape(len(sketches), -1))
    return np.hstack(parts).round().clip(0, 255).astype(np.uint8)


def fingerprint_of_file(photo: Path) -> bytes:
    """Decode a photo whose sketch is not at hand. The result is empty for a file that cannot be decoded."""
    data = photo.read_bytes()
    try:
        pixels = decode(data, _DECODED_SIDE, alone=_one_at_a_time).pixels
    except Exception:  # A damaged file can raise anything.
        return b""
    return fingerprints_of(sketches_of(pixels[None])).tobytes()


def is_same_picture(first: bytes, second: bytes) -> bool:
    """Compare two fingerprints. If either is empty, nothing shows that the pictures differ."""
    return all(abs(one - other) <= _TOLERANCE for one, other in zip(first, second, strict=False))


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    with _huge_picture:
        yield
