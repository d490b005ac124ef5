"""A fast Fourier transform of length 32, in a radix-8 and a radix-4 stage that each work in registers.

It transforms eight signals at once: a SIMD vector holds their eight real parts, and then their eight imaginary parts.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

from gpu_hcp_kernels.simd import LANES, load, store, vsqrt

WIDTH = LANES // 2
"""The number of complex values in a vector."""

_ANGLES = -2 * np.pi * np.arange(32) / 32
_COS, _SIN = np.cos(_ANGLES).astype(np.float32), np.sin(_ANGLES).astype(np.float32)
_ROOT_HALF = math.sqrt(0.5)


def _halves(builder: Any, a: Any, b: Any, half_of_a: int, half_of_b: int) -> Any:
    """Join a half of ``a`` and a half of ``b``. The real half is 0, and the imaginary half is 1."""
    lanes = [start * WIDTH + i for start in (half_of_a, 2 + half_of_b) for i in range(WIDTH)]
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), LANES)(lanes))


def _same_halves(half: int) -> Any:
    """Return an intrinsic that joins this half of its first argument and of its second."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _halves(builder, values[0], values[1], half, half)

    return intrinsic(lambda typing, a, b: (a(a, b), generate))


_real_parts, _imaginary_parts = _same_halves(0), _same_halves(1)


@intrinsic
def _times_i(typing: Any, z: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _halves(builder, builder.fneg(values[0]), values[0], 1, 0)

    return z(z), generate


@register_jitable
def magnitudes(a: Any, b: Any) -> Any:
    """Return the eight absolute values of ``a``, followed by those of ``b``."""
    real, imaginary = _real_parts(a, b), _imaginary_parts(a, b)
    return vsqrt(real * real + imaginary * imaginary)


@register_jitable
def transform(source: Any, target: Any, origin: int, stride: int, weights: Any, line: Any) -> None:
    """Transform the 32 vectors from ``origin`` on, ``stride`` apart, into the same places of ``target``.

    They are first multiplied by the 32 real ``weights``, unless those are None. ``line`` is room for 32 vectors.
    """
    first_stage(source, origin, stride, weights, line)
    for k in range(8):
        a, b, c, d = second_stage(line, k)
        store(target, origin + k * stride, a)
        store(target, origin + (k + 8) * stride, b)
        store(target, origin + (k + 16) * stride, c)
        store(target, origin + (k + 24) * stride, d)


@register_jitable
def first_stage(source: Any, origin: int, stride: int, weights: Any, line: Any) -> None:
    """Write to ``line`` the four 8-point transforms of every fourth input."""
    for n in range(4):
        e0, e1, e2, e3 = _every_eighth(source, origin, stride, weights, n)
        o0, o1, o2, o3 = _every_eighth(source, origin, stride, weights, n + 4)
        o1, o2, o3 = (o1 - _times_i(o1)) * _ROOT_HALF, _times_i(o2), (o3 + _times_i(o3)) * _ROOT_HALF
        start = n * 8 * LANES
        store(line, start, e0 + o0)
        store(line, start + 4 * LANES, e0 - o0)
        store(line, start + LANES, e1 + o1)
        store(line, start + 5 * LANES, e1 - o1)
        store(line, start + 2 * LANES, e2 - o2)
        store(line, start + 6 * LANES, e2 + o2)
        store(line, start + 3 * LANES, e3 - o3)
        store(line, start + 7 * LANES, e3 + o3)


@register_jitable
def second_stage(line: Any, k: int) -> Any:
    """Return the outputs ``k``, ``k + 8``, ``k + 16`` and ``k + 24``, from the first stage's ``line``."""
    return _four_point(load(line, k * LANES), _twiddled(line, 1, k), _twiddled(line, 2, k), _twiddled(line, 3, k))


@register_jitable
def _twiddled(line: Any, n: int, k: int) -> Any:
    z, angle = load(line, (n * 8 + k) * LANES), np.uint64(n * k)
    return z * _COS[angle] + _times_i(z) * _SIN[angle]


@register_jitable
def _every_eighth(source: Any, origin: int, stride: int, weights: Any, n: int) -> Any:
    """Return the 4-point transform of the inputs ``n``, ``n + 8``, ``n + 16`` and ``n + 24``."""
    a, b = load(source, origin + n * stride), load(source, origin + (n + 8) * stride)
    c, d = load(source, origin + (n + 16) * stride), load(source, origin + (n + 24) * stride)
    if weights is not None:
        a, b, c, d = a * weights[n], b * weights[n + 8], c * weights[n + 16], d * weights[n + 24]
    return _four_point(a, b, c, d)


@register_jitable
def _four_point(a: Any, b: Any, c: Any, d: Any) -> Any:
    even_sum, even_gap, odd_sum, odd_gap = a + c, a - c, b + d, _times_i(b - d)
    return even_sum + odd_sum, even_gap - odd_gap, even_sum - odd_sum, even_gap + odd_gap
