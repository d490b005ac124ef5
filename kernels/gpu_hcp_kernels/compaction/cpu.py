"""Stream compaction of SIMD vectors, by a table lookup for each eight lanes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpu_hcp_kernels.simd import LANES, Lanes

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SET_BITS = np.argsort(1 - _BITS, axis=1, kind="stable").astype(np.uint8)
"""[256, 8]: for each byte, the positions of its set bits, and then the others."""

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES, _INTS = ir.VectorType(_BYTE, 8), ir.VectorType(_INT, 8)


@intrinsic
def append_lanes(typing: Any, indices: Any, count: Any, first: Any, condition: Any) -> Any:
    """Append ``first + lane`` to ``indices[:count]`` for each lane where ``condition`` is not zero.

    It returns the new count. ``indices`` is uint32, and needs room for ``LANES`` values after the old count, as it may
    overwrite that many.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, end, start, lanes = values
        data = context.make_array(signature.args[0])(context, builder, array).data
        table = context.insert_unique_const(builder.module, "set_bits", cgutils.make_bytearray(_SET_BITS.tobytes()))
        table = builder.bitcast(table, _BYTES.as_pointer())
        mask = builder.bitcast(builder.fcmp_unordered("!=", lanes, lanes.type(None)), ir.IntType(LANES))
        starts = builder.insert_element(_INTS(None), builder.trunc(start, _INT), _INT(0))
        starts = builder.shuffle_vector(starts, starts, _INTS(None))
        for lane in range(0, LANES, 8):
            byte = builder.zext(builder.trunc(builder.lshr(mask, mask.type(lane)), _BYTE), _LONG)
            chosen = builder.zext(builder.load(builder.gep(table, [byte]), align=1), _INTS)
            chosen = builder.add(chosen, builder.add(starts, _INTS([lane] * 8)))
            builder.store(chosen, builder.bitcast(builder.gep(data, [end]), _INTS.as_pointer()), align=4)
            end = builder.add(end, builder.ctpop(byte))
        return end

    if indices != types.uint32[::1] or not isinstance(condition, Lanes):
        return None
    return types.int64(indices, types.int64, types.int64, condition), generate
