"""The embeddings of a photo's cells, and the short code in which an index and training keep them.

Neighbouring cells show the same few things. So a code holds the cells' mean, a few *region embeddings*, and how much
of each is in each cell. The regions are the cells' principal components as the built-in words tell them apart.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, Copies, cast, library

REGIONS = 16
MEAN_BITS, REGION_BITS, SHARE_BITS = 6, 3, 3
TEXT_AXES = 96
_STEP = {MEAN_BITS: 0.104, REGION_BITS: 0.586}
"""The best even steps for normal values, in deviations (Max, 1960)."""


class Cells(NamedTuple):
    """Their embeddings [n, C, d] are ``shares @ vectors`` or, with no ``shares``, ``vectors`` themselves."""

    vectors: Array
    shares: Array | None = None

    def along(self, directions: Array) -> Array:
        """[n, t, C]: each cell's product with each of ``directions`` [t, d]."""
        products = directions @ self.vectors.mT
        return products if self.shares is None else products @ self.shares.mT


def text_axes(texts: np.ndarray) -> np.ndarray:
    """float32 [d, a]: an embedding's product with them keeps how its cosines with ``texts`` [t, d] differ."""
    centred = texts.astype(np.float32) - texts.mean(0, dtype=np.float32)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return (axes * variances.clip(0) ** 0.5)[:, -TEXT_AXES:].copy()


@dataclass(frozen=True)
class Coding:
    """A code is uint8 [bytes]: float32 scales, then the levels of the mean, the regions and the shares, bit by bit."""

    cells: int
    width: int
    regions: int = REGIONS

    def encode(self, embeddings: Array, axes: Array) -> Array:
        """[n, C, d] to uint8 [n, bytes]."""
        xp, mean = library(embeddings), embeddings.mean(1)[:, None]
        rest = embeddings - mean
        seen = rest @ axes
        leading = xp.linalg.eigh(seen.mT @ seen)[1][..., -self.regions :]
        (mean_levels, mean_step), (levels, _) = (
            _rounded(mean, MEAN_BITS),
            _rounded((seen @ leading).mT @ rest, REGION_BITS),
        )
        # The shares are fitted to the rounded regions, which takes back some of the rounding.
        regions = _centred(levels, REGION_BITS) @ axes
        gram = regions @ regions.mT
        gram.reshape(len(gram), -1)[:, :: self.regions + 1] *= 1.001
        shares = xp.linalg.solve(gram, regions @ seen.mT)
        low = xp.amin(shares, -1)[..., None]
        step = (xp.amax(shares, -1)[..., None] - low) / (2**SHARE_BITS - 1) + 1e-20
        scales = xp.concatenate([mean_step, low, step], 1)[..., 0] + 0
        rounded = xp.round((shares - low) / step)
        parts = _packed(mean_levels, MEAN_BITS), _packed(levels, REGION_BITS), _packed(rounded, SHARE_BITS)
        return xp.concatenate([scales.view(xp.uint8), *parts], 1)

    def decode(self, codes: Array) -> Cells:
        xp, count, at = library(codes), len(codes), 4 * (1 + 2 * self.regions)
        scales = (codes[:, :at] + 0).view(xp.float32)[..., None]
        parts = []
        for rows, columns, bits in (
            (1, self.width, MEAN_BITS),
            (self.regions, self.width, REGION_BITS),
            (self.regions, self.cells, SHARE_BITS),
        ):
            size = bits * -(-rows * columns // 8)
            parts.append(_unpacked(codes[:, at : at + size], bits)[:, : rows * columns].reshape(count, rows, columns))
            at += size
        vectors = xp.concatenate([_centred(parts[0], MEAN_BITS) * scales[:, :1], _centred(parts[1], REGION_BITS)], 1)
        shares = scales[:, 1 : 1 + self.regions] + scales[:, 1 + self.regions :] * parts[2]
        shares = xp.concatenate([xp.ones_like(shares[:, :1]), shares], 1).mT
        lengths = ((shares @ (vectors @ vectors.mT)) * shares).sum(-1)[..., None] ** 0.5
        return Cells(vectors, shares / (lengths + 1e-12))


_BITS = Copies(np.arange(8, dtype=np.uint8))


def _rounded(values: Array, bits: int) -> tuple[Array, Array]:
    """Levels from 0 to below 2^bits, and their step, for each row."""
    step = _STEP[bits] * (values * values).mean(-1)[..., None] ** 0.5 + 1e-20
    return (library(values).floor(values / step) + 2 ** (bits - 1)).clip(0, 2**bits - 1), step


def _centred(levels: Array, bits: int) -> Array:
    return levels - (2**bits - 1) / 2


def _packed(levels: Array, bits: int) -> Array:
    """All levels' lowest bits, eight a byte, then the next."""
    xp, (places,) = library(levels), _BITS.beside(levels)
    flat = cast(levels, "uint8").reshape(len(levels), 1, -1)
    flat = xp.concatenate([flat, xp.zeros_like(flat[..., : -flat.shape[2] % 8])], 2)
    planes = ((flat >> places[:bits, None]) & 1).reshape(len(levels), -1, 8)
    if xp is np:
        return np.packbits(planes.reshape(len(levels), -1), 1, bitorder="little")
    return cast((planes << places).sum(-1), "uint8")


def _unpacked(packed: Array, bits: int) -> Array:
    (places,) = _BITS.beside(packed)
    planes = np.unpackbits(packed, 1, bitorder="little") if library(packed) is np else (packed[..., None] >> places) & 1
    planes = planes.reshape(len(packed), bits, -1)
    return cast(sum(planes[:, bit] * (1 << bit) for bit in range(bits)), "float32")
