"""A vector of sixteen float32 lanes as one numba value, for loops that LLVM does not vectorise by itself.

The operations are LLVM's generic vector instructions, so they compile for any CPU: a vector is one AVX-512 register,
two of AVX2 or four of NEON. A comparison gives 1.0 or 0.0 in each lane. ``splat`` broadcasts a scalar, and ``total``,
``smallest`` and ``largest`` reduce over the lanes. Loads and stores index a C-contiguous float32 array as if
it were flat, and do not check bounds.

numba's cache watches only a kernel's own file, so after editing this one, delete the ``__pycache__`` folders under
``kernels/``.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 16
FAST = {"contract", "reassoc", "nsz", "arcp", "afn"}  # fastmath, but infinities and NaN survive

kernel = njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy", forceinline=True)
"""The decorator for CPU kernels, which are cached on disk and release the GIL.

Inlining is forced because a function that is not inlined has two copies, optimised separately, which round differently.
The run that compiles would call one and later runs the other, so one seed would give two models.
"""

_LN_2, _LOG2_E = math.log(2), math.log2(math.e)
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)


class Lanes(types.Type):
    """The numba type of the vector."""

    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_LANES = Lanes()


def _widen(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Broadcast a scalar to every lane. A vector is returned as it is."""
    if numba_type == _LANES:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, numba_type, types.float32), _INT(0))
    return builder.shuffle_vector(first, first, _INTS(None))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Emit a call to the LLVM vector intrinsic ``name``."""
    shape = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values, fastmath=("reassoc", "nnan", "nsz"))


def _lanewise(build: Callable[..., Any], result: Any, *numba_types: Any) -> tuple[Any, Any]:
    """Return the signature and code generator of an operation whose scalar arguments are broadcast to every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(_widen(context, builder, v, k) for v, k in zip(values, numba_types, strict=True)))

    return result(*numba_types), generate


def _unary(build: Callable[..., Any], result: Any = _LANES) -> Any:
    return intrinsic(lambda typing, a: _lanewise(build, result, a))


def _binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b: _lanewise(build, _LANES, a, b))


def _operator(build: Callable[..., Any], *operators: Any) -> None:
    """Overload Python ``operators`` for vectors with the instructions that ``build`` emits."""
    operation = _binary(build)
    for symbol in operators:
        overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if _LANES in (a, b) else None)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda ir_, a, b: ir_.uitofp(ir_.fcmp_ordered(symbol, a, b), _FLOATS)


_operator(lambda ir_, a, b: ir_.fadd(a, b, flags=["contract"]), operator.add, operator.iadd)
_operator(lambda ir_, a, b: ir_.fsub(a, b, flags=["contract"]), operator.sub, operator.isub)
_operator(lambda ir_, a, b: ir_.fmul(a, b, flags=["contract"]), operator.mul, operator.imul)
_operator(lambda ir_, a, b: ir_.fdiv(a, b), operator.truediv)
_operator(_comparison("<"), operator.lt)
_operator(_comparison("<="), operator.le)
_operator(_comparison(">"), operator.gt)
_operator(_comparison(">="), operator.ge)

splat = _unary(lambda ir_, a: a)
vabs = _unary(lambda ir_, a: _call(ir_, "fabs", _FLOATS, a))
vsqrt = _unary(lambda ir_, a: _call(ir_, "sqrt", _FLOATS, a))
vfloor = _unary(lambda ir_, a: _call(ir_, "floor", _FLOATS, a))
vmin = _binary(lambda ir_, a, b: ir_.select(ir_.fcmp_ordered("<", a, b), a, b))
vmax = _binary(lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), a, b))
total = _unary(lambda ir_, a: _call(ir_, "vector.reduce.fadd", _FLOAT, _FLOAT(0), a), types.float32)
smallest = _unary(lambda ir_, a: _call(ir_, "vector.reduce.fmin", _FLOAT, a), types.float32)
largest = _unary(lambda ir_, a: _call(ir_, "vector.reduce.fmax", _FLOAT, a), types.float32)


@intrinsic
def _power_of_two(typing: Any, exponents: Any) -> Any:
    """Return 2 to the power of each lane, which is a whole number from -126 to 127."""

    def build(ir_: Any, whole: Any) -> Any:
        biased = ir_.add(ir_.fptosi(whole, _INTS), _INTS([127] * LANES))
        return ir_.bitcast(ir_.shl(biased, _INTS([23] * LANES)), _FLOATS)

    return _lanewise(build, _LANES, exponents)


@register_jitable
def vexp(values: Any) -> Any:
    """Return the exponential of each lane, to about six digits. Values beyond ±87 are clipped."""
    values = vmin(vmax(values, -87.0), 87.0)
    whole = vfloor(values * _LOG2_E + 0.5)
    x = values - whole * _LN_2
    series = ((((x * (1 / 720) + 1 / 120) * x + 1 / 24) * x + 1 / 6) * x + 1 / 2) * x + 1
    return (series * x + 1) * _power_of_two(whole)


@intrinsic
def where(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """Return ``a`` in the lanes where ``condition`` is not zero, and ``b`` in the others."""

    def build(ir_: Any, chosen: Any, yes: Any, no: Any) -> Any:
        return ir_.select(ir_.fcmp_unordered("!=", chosen, _FLOATS(None)), yes, no)

    return _lanewise(build, _LANES, condition, a, b)


@intrinsic
def iota(typing: Any) -> Any:
    """Return the vector 0, 1, ... 15."""
    return _LANES(), lambda *_: _FLOATS([float(i) for i in range(LANES)])


def _is_flat(array: Any, dtype: Any = types.float32) -> bool:
    return isinstance(array, types.Array) and array.dtype == dtype and array.layout == "C"


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """Load sixteen values from the flat index ``start`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (_LANES(array, types.intp), generate) if _is_flat(array) else None


@intrinsic
def load_float16(typing: Any, array: Any, start: Any) -> Any:
    """Load sixteen float16 values, all between -2 and 2, whose bits are in an int16 array.

    It moves the bits by hand, as not every CPU has an instruction for it. Zeros and subnormals are off by up to 2⁻¹⁵.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = ir.VectorType(ir.IntType(16), LANES).as_pointer()
        bits = builder.load(builder.bitcast(_address(context, builder, signature, values), halves), align=2)
        shifted = builder.shl(builder.sext(bits, _INTS), _INTS([13] * LANES))
        sign_and_value = builder.and_(shifted, _INTS([~0x70000000] * LANES))
        return builder.bitcast(builder.or_(sign_and_value, _INTS([(127 - 15) << 23] * LANES)), _FLOATS)

    return (_LANES(array, types.intp), generate) if _is_flat(array, types.int16) else None


@intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Store sixteen values from the flat index ``start`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (types.void(array, types.intp, _LANES), generate) if _is_flat(array) else None
