"""A vector of int64 lanes as one numba value: the integer counterpart of ``simd``, in any width.

Arithmetic wraps around, a scalar operand is broadcast to every lane, and a comparison gives 1 or 0 in each lane. Loads
and stores index memory from ``scratch`` and do not check bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_INT64, _INT32 = ir.IntType(64), ir.IntType(32)


class Integers(types.Type):
    """The numba type of a vector of ``width`` int64 lanes."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"int64x{width}")


@register_model(Integers)
class _IntegersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, ir.VectorType(_INT64, numba_type.width))


def _lanewise(build: Callable[..., Any], *numba_types: Any) -> tuple[Any, Any]:
    """Return the signature and code generator of an operation whose scalar arguments are broadcast to every lane."""
    result = next(numba_type for numba_type in numba_types if isinstance(numba_type, Integers))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def broadcast(value: Any, numba_type: Any) -> Any:
            if numba_type == result:
                return value
            scalar = context.cast(builder, value, numba_type, types.int64)
            first = builder.insert_element(context.get_value_type(result)(None), scalar, _INT32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_INT32, result.width)(None))

        return build(builder, *map(broadcast, values, numba_types))

    return result(*numba_types), generate


def _operator(build: Callable[..., Any], *operators: Any) -> None:
    """Overload Python ``operators`` for integer vectors with the instructions that ``build`` emits."""
    operation = intrinsic(lambda typing, a, b: _lanewise(build, a, b))
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, Integers) else None)


_operator(ir.IRBuilder.add, operator.add)
_operator(ir.IRBuilder.sub, operator.sub)
_operator(ir.IRBuilder.and_, operator.and_)
_operator(ir.IRBuilder.xor, operator.xor)
_operator(ir.IRBuilder.lshr, operator.rshift)
_operator(lambda ir_, a, b: ir_.zext(ir_.icmp_signed("<", a, b), a.type), operator.lt)
_operator(lambda ir_, a, b: ir_.zext(ir_.icmp_signed("==", a, b), a.type), operator.eq)


@intrinsic
def where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """Return ``a`` in the lanes where ``condition`` is not zero, and ``b`` in the others."""

    def build(ir_: Any, chosen: Any, yes: Any, no: Any) -> Any:
        return ir_.select(ir_.icmp_signed("!=", chosen, chosen.type(None)), yes, no)

    return _lanewise(build, condition, a, b)


@intrinsic
def vmin(typing: Any, a: Any, b: Any) -> Any:
    return _lanewise(lambda ir_, a, b: ir_.select(ir_.icmp_signed("<", a, b), a, b), a, b)


@intrinsic
def smallest(typing: Any, lanes: Any) -> Any:
    """Return the minimum over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape, name = ir.FunctionType(_INT64, [values[0].type]), f"llvm.vector.reduce.smin.v{lanes.width}i64"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)

    return types.int64(lanes), generate


@intrinsic(prefer_literal=True)
def iota(typing: Any, width: Any) -> Any:
    """Return the vector 0, 1, 2, ... of ``width`` lanes, which must be a compile-time constant."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    count = width.literal_value
    return Integers(count)(width), lambda *_: ir.VectorType(_INT64, count)(list(range(count)))


@intrinsic
def width_of(typing: Any, lanes: Any) -> Any:
    return types.int64(lanes), lambda *_: _INT64(lanes.width)


def _address(builder: Any, values: Any) -> Any:
    return builder.bitcast(builder.gep(values[0], [values[1]]), values[2].type.as_pointer())


@intrinsic
def load(typing: Any, memory: Any, start: Any, like: Any) -> Any:
    """Load a vector from ``memory[start:]``, with as many lanes as ``like`` has."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(builder, values), align=8)

    return like(memory, types.intp, like), generate


@intrinsic
def store(typing: Any, memory: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(builder, values), align=8)

    return types.void(memory, types.intp, lanes), generate


@intrinsic(prefer_literal=True)
def scratch(typing: Any, count: Any) -> Any:
    """Return a pointer to ``count`` int64 on the stack, aligned to a cache line. ``count`` must be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, _INT64, size=count.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(types.int64)(count), generate
