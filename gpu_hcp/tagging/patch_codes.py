"""The patch code: a compressed form of a photo's patch embeddings, which an index stores and training uses.

Neighbouring patches show the same few things, so a low-rank approximation fits them well. A code holds the mean patch
embedding, some *region embeddings*, and each patch's coefficient for each region. The regions are the patches'
principal components, in a metric that measures how much the built-in words' logits differ.

A code also holds each patch's *total*, the log of its softmax denominator over the built-in words, so that one word can
be scored without computing the logits of all the others. docs/index-format.md gives the byte layout.
"""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpu_hcp.core import small_matrices
from gpu_hcp.core.arrays import Array, DeviceCopies, cast, cast_like, library
from gpu_hcp.features.names import MAX_REGIONS, REGIONS

MEAN_BITS, REGION_BITS, COEFFICIENT_BITS, TOTAL_BITS = 4, 2, 3, 8
"""The bits for each quantised value in the four parts of a code."""
LOGIT_SCALE = 60.0
"""The factor from cosines to logits. It is less than the backbones train with, as a photo shows several concepts."""
TEXT_AXES, SHAPING_AXES = 96, 192
"""The most principal axes of the texts that are used for ``CodeBasis.axes`` and ``CodeBasis.shaping_axes``."""
_SHAPING_ROUNDS = 4
_STEP = {MEAN_BITS: 0.335, REGION_BITS: 0.996}
"""The step of the optimal uniform quantiser for normal values, in standard deviations, by bits (Max, 1960)."""
_BIT_POSITIONS = DeviceCopies(np.arange(8, dtype=np.uint8))


class Patches(NamedTuple):
    """Decoded patch codes, in factored form. The patch embeddings [n, C, d] are ``shares @ vectors``."""

    vectors: Array
    """[n, 1 + regions, d]: the mean patch embedding, then the region embeddings."""
    shares: Array
    """[n, C, 1 + regions]: each patch's coefficients. The first, that of the mean, is always 1."""
    totals: Array
    """[n, 1, C]: subtract it from a word's logit in a patch to get the word's log-probability there."""

    def along(self, directions: Array) -> Array:
        """Return each patch's dot product [n, t, C] with each of ``directions``, which is [t, d] or [n, t, d]."""
        if directions.ndim == 3:
            return directions @ self.vectors.mT @ self.shares.mT
        return self.vectors_along(directions).mT @ self.shares.mT

    def vectors_along(self, directions: Array) -> Array:
        """Return the dot products [n, 1 + regions, t] of the ``vectors`` with ``directions`` [t, d]."""
        count, rank, width = self.vectors.shape
        # One large matrix product is twice as fast as one product for each photo.
        return (self.vectors.reshape(-1, width) @ directions.T).reshape(count, rank, -1)


class CodeBasis(NamedTuple):
    """The directions that patch codes should preserve: those along which a set of text embeddings differ."""

    texts: Array
    """[t, d]: the text embeddings, multiplied by the logit scale."""
    axes: Array
    """[d, a]: the norm of ``embedding @ axes`` approximates the standard deviation of the embedding's logits."""
    shaping_axes: Array
    """[d, q], orthonormal: the directions in which the texts differ most. Quantisation error is kept out of them."""

    @classmethod
    def at(cls, texts: np.ndarray) -> "CodeBasis":
        """Compute the basis from the principal components of the text embeddings [t, d]."""
        scaled = LOGIT_SCALE * texts.astype(np.float32)
        centred = scaled - scaled.mean(0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        shaping_count = min(SHAPING_AXES, len(axes) // 3)
        return cls(scaled, (axes * variances.clip(0) ** 0.5)[:, -TEXT_AXES:].copy(), axes[:, -shaping_count:].copy())


@dataclass(frozen=True)
class PatchCodec:
    """Encodes and decodes patch codes, for photos of ``patches`` patches whose embeddings have ``width`` values.

    A code is uint8 [bytes]: the float16 scales, then the quantised levels of each part as bit planes.
    """

    patches: int
    width: int
    regions: int = REGIONS

    def keeping(self, regions: int) -> "PatchCodec":
        """Return a codec with ``regions`` region embeddings, capped at half the width and half the patches."""
        return replace(self, regions=min(regions, self.width // 2, self.patches // 2))

    def encode(self, embeddings: Array, basis: CodeBasis, algebra: ModuleType = small_matrices) -> Array:
        """Compress patch embeddings [n, C, d] into codes, uint8 [n, bytes].

        ``algebra`` is the module that provides ``leading_axes`` and ``inverses``, for which a GPU has fused kernels.
        """
        xp = library(embeddings)
        exact_mean = embeddings.mean(1, dtype=xp.float32)[:, None]
        mean_levels, mean_step = _quantise_normal(exact_mean, MEAN_BITS, basis.shaping_axes)
        mean = _centred(mean_levels, MEAN_BITS) * mean_step
        residuals = embeddings - mean
        projected = residuals @ basis.axes
        # A word's best patches are the unusual ones, so those get more weight.
        weighted = projected * (projected * projected).sum(-1)[..., None]
        leading = algebra.leading_axes(weighted.mT @ projected, self.regions)
        region_levels, _ = _quantise_normal(leading @ weighted.mT @ residuals, REGION_BITS, basis.shaping_axes)
        # The coefficients are fitted to the quantised regions, which makes up for some of the quantisation error.
        vectors = _centred(region_levels, REGION_BITS) / self.width
        regions = vectors @ basis.axes
        gram = regions @ regions.mT
        gram.reshape(len(gram), -1)[:, :: self.regions + 1] *= 1.001
        fitted = algebra.inverses(gram) @ regions @ projected.mT
        coefficient_levels, low, step = _quantise_min_max(fitted, COEFFICIENT_BITS)
        coefficients = low + step * coefficient_levels
        # Compression lowers a patch's best logits by about the standard deviation of its logit errors.
        # Storing a total that is smaller by the same amount compensates for that.
        errors = projected - coefficients.mT @ regions
        # The logits are by far the largest array here, so they get the embeddings' type, which on a GPU is bfloat16.
        *parts, texts = (cast_like(part, embeddings) for part in (mean, vectors, coefficients, basis.texts))
        totals = log_totals(_join_parts(*parts).along(texts), overwrite=True)
        total_levels, *total_scales = _quantise_min_max(totals - (errors * errors).sum(-1)[:, None] ** 0.5, TOTAL_BITS)
        scales = cast(xp.concatenate([mean_step, *total_scales, low, step], 1)[..., 0], "float16")
        levels = zip((mean_levels, region_levels, coefficient_levels, total_levels), self.parts, strict=True)
        return xp.concatenate([scales.view(xp.uint8), *(_pack_bits(part, bits) for part, (*_, bits) in levels)], 1)

    def of(self, codes: Array) -> "PatchCodec":
        """Return the codec for ``codes`` [n, bytes], whose length determines the number of regions."""
        return next(codec for codec in map(self.keeping, range(1, MAX_REGIONS + 1)) if codec.size == codes.shape[1])

    def decode(self, codes: Array) -> Patches:
        """Decode ``codes`` [n, bytes], which may have another number of regions than this codec."""
        codec = self.of(codes)
        scales, mean, vectors, coefficients, totals = codec.unpack(codes)
        return _join_parts(
            _centred(mean, MEAN_BITS) * scales[:, :1],
            _centred(vectors, REGION_BITS) / self.width,
            scales[:, 3 : 3 + codec.regions] + scales[:, 3 + codec.regions :] * coefficients,
            scales[:, 1:2] + scales[:, 2:3] * totals,
        )

    def unpack(self, codes: Array) -> list[Array]:
        """Return this codec's ``codes`` as float32: the scales [n, s, 1], then the levels of each of its ``parts``."""
        offset = self._scale_bytes
        # Adding 0 makes a contiguous copy, which can be viewed as float16.
        unpacked = [cast((codes[:, :offset] + 0).view(library(codes).float16), "float32")[..., None]]
        for rows, columns, bits in self.parts:
            size = _packed_size(rows, columns, bits)
            levels = _unpack_bits(codes[:, offset : offset + size], bits)
            unpacked.append(levels[:, : rows * columns].reshape(-1, rows, columns))
            offset += size
        return unpacked

    def logits(self, codes: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each patch's dot product with ``direction`` [d], and its total, both [n, C], for this codec's codes.

        It is quicker than ``decode``, as the scales are applied to the products and not to every level. Each photo has
        products of its own, so equal codes get exactly equal results.
        """
        scales, mean, vectors, coefficients, totals = self.unpack(codes)
        lows, steps = np.split(scales[:, 3:], 2, 1)
        column, middle = direction[:, None], direction.sum() / 2
        of_mean = (mean @ column - (2**MEAN_BITS - 1) * middle) * scales[:, :1]
        of_regions = (vectors @ column - (2**REGION_BITS - 1) * middle) / self.width
        logits = of_mean + of_regions.mT @ lows + (of_regions * steps).mT @ coefficients
        return logits[:, 0], (scales[:, 1:2] + scales[:, 2:3] * totals)[:, 0]

    @property
    def size(self) -> int:
        """The length of one code, in bytes."""
        return self._scale_bytes + sum(_packed_size(*part) for part in self.parts)

    @property
    def _scale_bytes(self) -> int:
        return 2 * (3 + 2 * self.regions)

    @property
    def parts(self) -> list[tuple[int, int, int]]:
        """The (rows, columns, bits) of a code's parts: the mean, the regions, the coefficients and the totals."""
        return [
            (1, self.width, MEAN_BITS),
            (self.regions, self.width, REGION_BITS),
            (self.regions, self.patches, COEFFICIENT_BITS),
            (1, self.patches, TOTAL_BITS),
        ]


def log_totals(logits: Array, overwrite: bool = False) -> Array:
    """Return the log-sum-exp [n, 1, ...] of ``logits`` [n, t, ...] over the texts, in float32.

    A cosine is about 1 at most, so the exponentials fit in float32 without subtracting the maximum.
    """
    xp = library(logits)
    return xp.log(xp.exp(logits, out=logits if overwrite else None).sum(1, dtype=xp.float32))[:, None]


def _join_parts(mean: Array, regions: Array, coefficients: Array, totals: Array = None) -> Patches:
    """Join the mean [n, 1, d], the regions [n, r, d] and their coefficients [n, r, C] into ``Patches``."""
    xp = library(mean)
    ones = xp.ones_like(coefficients[:, :1])
    return Patches(xp.concatenate([mean, regions], 1), xp.concatenate([ones, coefficients], 1).mT, totals)


def _quantise_normal(values: Array, bits: int, shaping_axes: Array) -> tuple[Array, Array]:
    """Quantise each row of roughly normal values. Return the levels, from 0 to 2^bits - 1, and each row's step.

    This is noise shaping: each round pushes the rounding error out of ``shaping_axes``, into directions that hardly
    change any word's logit.
    """
    step = _STEP[bits] * (values * values).mean(-1)[..., None] ** 0.5 + 1e-20
    target = (values / step + (2**bits - 1) / 2).reshape(-1, values.shape[-1])
    shaped = target
    for iteration in range(_SHAPING_ROUNDS):
        error = target - shaped.round().clip(0, 2**bits - 1)
        shaped = shaped + ((1 - iteration / _SHAPING_ROUNDS) * (error @ shaping_axes)) @ shaping_axes.T
    return shaped.round().clip(0, 2**bits - 1).reshape(values.shape), _round_to_float16(step)


def _quantise_min_max(values: Array, bits: int) -> tuple[Array, Array, Array]:
    """Quantise each row evenly from its minimum to its maximum. Return the levels, the minimum and the step."""
    xp = library(values)
    low = _round_to_float16(xp.amin(values, -1)[..., None])
    step = _round_to_float16((xp.amax(values, -1)[..., None] - low) / (2**bits - 1))
    return ((values - low) / (step + 1e-20)).round().clip(0, 2**bits - 1), low, step


def _round_to_float16(scales: Array) -> Array:
    return cast(cast(scales, "float16"), "float32")


def _centred(levels: Array, bits: int) -> Array:
    return levels - (2**bits - 1) / 2


def _packed_size(rows: int, columns: int, bits: int) -> int:
    return bits * -(-rows * columns // 8)


def _pack_bits(levels: Array, bits: int) -> Array:
    """Pack each photo's levels into bit planes: all the lowest bits, eight to a byte, then the next bits."""
    xp, (bit_positions,) = library(levels), _BIT_POSITIONS.beside(levels)
    flat = cast(levels, "uint8").reshape(len(levels), 1, -1)
    flat = xp.concatenate([flat, xp.zeros_like(flat[..., : -flat.shape[2] % 8])], 2)
    planes = ((flat >> bit_positions[:bits, None]) & 1).reshape(len(levels), -1, 8)
    if xp is np:
        return np.packbits(planes.reshape(len(levels), -1), 1, bitorder="little")
    return cast((planes << bit_positions).sum(-1), "uint8")


def _unpack_bits(packed: Array, bits: int) -> Array:
    """Unpack bit planes into levels, float32 [n, values], padded to a multiple of eight values."""
    (bit_positions,) = _BIT_POSITIONS.beside(packed)
    if library(packed) is np:
        planes = np.unpackbits(packed, 1, bitorder="little")
    else:
        planes = (packed[..., None] >> bit_positions) & 1
    planes = planes.reshape(len(packed), bits, -1)
    levels = planes[:, -1]
    for bit in reversed(range(bits - 1)):
        levels += levels
        levels += planes[:, bit]
    return cast(levels, "float32")
