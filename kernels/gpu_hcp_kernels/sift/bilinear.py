"""Bilinear sampling of sixteen points at once, with one load for the four pixels around each.

An image is stored as pairs, in which each pixel is followed by the one below it. Two pairs in a row are then a point's
upper left, lower left, upper right and lower right neighbours.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from gpu_hcp_kernels.simd import LANES, Lanes


@register_jitable
def pair_rows(pixels: Any, width: int, pairs: Any) -> None:
    """Fill ``pairs`` [p, 2] from the flat ``pixels``, which must go on for one more row of ``width``."""
    below, flat = pixels[width:], pairs.reshape(-1)
    for i in range(len(pairs)):
        flat[2 * i], flat[2 * i + 1] = pixels[i], below[i]


@register_jitable
def interpolate(pairs: Any, corners: Any, first: int, across: Any, down: Any) -> Any:
    """Sample at the fractions ``across`` and ``down`` of a pixel from the sixteen pixels ``corners[first:]``."""
    upper, lower, upper_right, lower_right = _neighbours(pairs, corners, first)
    upper += (upper_right - upper) * across
    lower += (lower_right - lower) * across
    return upper + (lower - upper) * down


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _interleave(builder: Any, a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
    """Shuffle by the same ``pattern`` within every four lanes: 0 to 3 are lanes of ``a``, and 4 to 7 of ``b``."""
    return _shuffle(builder, a, b, [start + i % 4 + i // 4 * LANES for start in range(0, LANES, 4) for i in pattern])


@intrinsic
def _neighbours(typing: Any, pairs: Any, corners: Any, first: Any) -> Any:
    """Load four values at each of sixteen pairs, and transpose them into four vectors. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, indices = (context.make_array(signature.args[i])(context, builder, values[i]).data for i in range(2))
        long, loaded = ir.IntType(64), []
        for lane in range(LANES):
            index = builder.zext(builder.load(builder.gep(indices, [builder.add(values[2], long(lane))])), long)
            address = builder.gep(data, [builder.mul(index, long(2))])
            loaded.append(
                builder.load(builder.bitcast(address, ir.VectorType(ir.FloatType(), 4).as_pointer()), align=4)
            )
        # Row r joins the loads of lanes r, r + 4, r + 8 and r + 12, which leaves four 4 x 4 blocks to transpose.
        halves = [_shuffle(builder, loaded[i], loaded[i + 4], range(8)) for i in (0, 1, 2, 3, 8, 9, 10, 11)]
        rows = [_shuffle(builder, halves[i], halves[i + 4], range(LANES)) for i in range(4)]
        vectors = []
        for side in ((0, 4, 1, 5), (2, 6, 3, 7)):
            a, b = _interleave(builder, rows[0], rows[1], side), _interleave(builder, rows[2], rows[3], side)
            vectors += [_interleave(builder, a, b, (0, 1, 4, 5)), _interleave(builder, a, b, (2, 3, 6, 7))]
        return context.make_tuple(builder, signature.return_type, vectors)

    if pairs != types.float32[:, ::1] or corners != types.uint32[::1]:
        return None
    return types.UniTuple(Lanes(), 4)(pairs, corners, types.intp), generate
