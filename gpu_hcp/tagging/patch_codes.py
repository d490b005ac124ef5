"""The embeddings of a photo's cells, and the short code in which an index and training keep them.

Neighbouring cells show the same few things. So a code holds the cells' mean, some *region embeddings*, and how much
of each is in each cell. The regions are the cells' principal components as the built-in words tell them apart.
It also holds what each cell's shares are divided by, so that one word is scored without all the others.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpu_hcp.core.arrays import Array, DeviceCopies, cast, leading_axes, library, solved
from gpu_hcp.features.names import MAX_REGIONS, REGIONS

MEAN_BITS, REGION_BITS, SHARE_BITS, TOTAL_BITS = 4, 2, 3, 8
LOGIT_SCALE = 60.0
"""What cosines are multiplied by: less than the backbones train with, as a photo has several concepts."""
TEXT_AXES, QUIET_AXES = 96, 192
_QUIETING_ROUNDS = 4
_STEP = {MEAN_BITS: 0.335, REGION_BITS: 0.996}
"""The best even steps for normal values, in deviations (Max, 1960)."""


class Patches(NamedTuple):
    """Their embeddings [n, C, d] are ``shares @ vectors``."""

    vectors: Array
    shares: Array
    totals: Array
    """[n, 1, C]: what is taken from a word's logit in a cell to give its log-share."""

    def along(self, directions: Array) -> Array:
        """[n, t, C]: each cell's product with each of ``directions``, [t, d] or [n, t, d]."""
        if directions.ndim == 3:
            return directions @ self.vectors.mT @ self.shares.mT
        count, rank, width = self.vectors.shape
        # One large product, where a product a photo would be half as fast.
        return (self.vectors.reshape(-1, width) @ directions.T).reshape(count, rank, -1).mT @ self.shares.mT


class CodeBasis(NamedTuple):
    """What codes are to keep: how the cosines with some texts differ."""

    texts: Array
    """[t, d], times the sharpness."""
    axes: Array
    """[d, a]: the length of an embedding's product with them is the deviation of its logits."""
    quiet: Array
    """[d, q], orthonormal: the directions in which the texts differ most."""

    @classmethod
    def at(cls, texts: np.ndarray) -> "CodeBasis":
        scaled = LOGIT_SCALE * texts.astype(np.float32)
        centred = scaled - scaled.mean(0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        quiet = min(QUIET_AXES, len(axes) // 3)
        return cls(scaled, (axes * variances.clip(0) ** 0.5)[:, -TEXT_AXES:].copy(), axes[:, -quiet:].copy())


@dataclass(frozen=True)
class PatchCodec:
    """A code is uint8 [bytes]: float16 scales, then the levels of each part, bit by bit."""

    patches: int
    width: int
    regions: int = REGIONS

    def keeping(self, regions: int) -> "PatchCodec":
        return replace(self, regions=min(regions, self.width // 2, self.patches // 2))

    def encode(self, embeddings: Array, aim: CodeBasis) -> Array:
        """[n, C, d] to uint8 [n, bytes]."""
        xp = library(embeddings)
        mean_levels, mean_step = _rounded(embeddings.mean(1)[:, None], MEAN_BITS, aim.quiet)
        mean = _centred(mean_levels, MEAN_BITS) * mean_step
        rest = embeddings - mean
        seen = rest @ aim.axes
        # A word's best cells are the unusual ones, so those weigh more.
        weighted = seen * (seen * seen).sum(-1)[..., None]
        leading = leading_axes(weighted.mT @ seen, self.regions)
        levels, _ = _rounded(leading @ weighted.mT @ rest, REGION_BITS, aim.quiet)
        # The shares are fitted to the rounded regions, which takes back some of the rounding.
        vectors = _centred(levels, REGION_BITS) / self.width
        regions = vectors @ aim.axes
        gram = regions @ regions.mT
        gram.reshape(len(gram), -1)[:, :: self.regions + 1] *= 1.001
        share_levels, low, step = _spanned(solved(gram, regions @ seen.mT), SHARE_BITS)
        shares = low + step * share_levels
        # What a cell has lost lowers its best logits by about its deviation, which a smaller total gives back.
        lost = seen - shares.mT @ regions
        totals = log_totals(_cells(mean, vectors, shares, None).along(aim.texts))
        total_levels, *total_scales = _spanned(totals - (lost * lost).sum(-1)[:, None] ** 0.5, TOTAL_BITS)
        scales = cast(xp.concatenate([mean_step, *total_scales, low, step], 1)[..., 0], "float16")
        parts = zip((mean_levels, levels, share_levels, total_levels), self.parts, strict=True)
        return xp.concatenate([scales.view(xp.uint8), *(_packed(part, bits) for part, (*_, bits) in parts)], 1)

    def of(self, codes: Array) -> "PatchCodec":
        """With the number of regions that the codes' length tells."""
        return next(each for each in map(self.keeping, range(1, MAX_REGIONS + 1)) if each.size == codes.shape[1])

    def decode(self, codes: Array) -> Patches:
        """Codes of any number of regions."""
        own = self.of(codes)
        at, parts = own._scale_bytes, []
        scales = cast((codes[:, :at] + 0).view(library(codes).float16), "float32")[..., None]
        for rows, columns, bits in own.parts:
            size = _packed_size(rows, columns, bits)
            parts.append(_unpacked(codes[:, at : at + size], bits)[:, : rows * columns].reshape(-1, rows, columns))
            at += size
        mean, vectors, shares, totals = parts
        return _cells(
            _centred(mean, MEAN_BITS) * scales[:, :1],
            _centred(vectors, REGION_BITS) / self.width,
            scales[:, 3 : 3 + own.regions] + scales[:, 3 + own.regions :] * shares,
            scales[:, 1:2] + scales[:, 2:3] * totals,
        )

    @property
    def size(self) -> int:
        """Of a code, in bytes."""
        return self._scale_bytes + sum(_packed_size(*part) for part in self.parts)

    @property
    def _scale_bytes(self) -> int:
        return 2 * (3 + 2 * self.regions)

    @property
    def parts(self) -> list[tuple[int, int, int]]:
        """Rows, columns and bits."""
        return [
            (1, self.width, MEAN_BITS),
            (self.regions, self.width, REGION_BITS),
            (self.regions, self.patches, SHARE_BITS),
            (1, self.patches, TOTAL_BITS),
        ]


def log_totals(logits: Array) -> Array:
    """[n, 1, C] from [n, t, C]. A cosine is about 1 at most, so float32 holds the exponentials."""
    xp = library(logits)
    return xp.log(xp.exp(logits).sum(1))[:, None]


def _cells(mean: Array, regions: Array, shares: Array, totals: Array) -> Patches:
    xp = library(mean)
    whole = xp.ones_like(shares[:, :1])
    return Patches(xp.concatenate([mean, regions], 1), xp.concatenate([whole, shares], 1).mT, totals)


_BITS = DeviceCopies(np.arange(8, dtype=np.uint8))


def _rounded(values: Array, bits: int, quiet: Array) -> tuple[Array, Array]:
    """Levels from 0 to below 2^bits, and their step, for each row.

    Each round pushes the rounding error out of the ``quiet`` directions, into those that no word looks along.
    """
    step = _STEP[bits] * (values * values).mean(-1)[..., None] ** 0.5 + 1e-20
    wanted = (values / step + (2**bits - 1) / 2).reshape(-1, values.shape[-1])
    pushed = wanted
    for done in range(_QUIETING_ROUNDS):
        error = wanted - pushed.round().clip(0, 2**bits - 1)
        pushed = pushed + ((1 - done / _QUIETING_ROUNDS) * (error @ quiet)) @ quiet.T
    return pushed.round().clip(0, 2**bits - 1).reshape(values.shape), _as_stored(step)


def _spanned(values: Array, bits: int) -> tuple[Array, Array, Array]:
    """Levels from each row's least value to its greatest, with that value and the step."""
    xp = library(values)
    low = _as_stored(xp.amin(values, -1)[..., None])
    step = _as_stored((xp.amax(values, -1)[..., None] - low) / (2**bits - 1))
    return ((values - low) / (step + 1e-20)).round().clip(0, 2**bits - 1), low, step


def _as_stored(scales: Array) -> Array:
    return cast(cast(scales, "float16"), "float32")


def _centred(levels: Array, bits: int) -> Array:
    return levels - (2**bits - 1) / 2


def _packed_size(rows: int, columns: int, bits: int) -> int:
    return bits * -(-rows * columns // 8)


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
