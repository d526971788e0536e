"""Vectors of floats for compiled loops.

LLVM vectorises an innermost loop only, and never `exp` or `log`. With a vector as a value, a loop
can keep a tile of sums in registers, which is what reaches the speed of BLAS. A vector is two of
the machine's registers wide, and takes arithmetic and comparisons with vectors and scalars.

`padded` and `lanes_last` prepare buffers in Python. The rest exists in compiled code only.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from latently._core.arrays import Array
from latently._core.jit import inlined


def _register_bytes() -> int:
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return 64 if "+avx512f" in enabled else 32 if "+avx" in enabled else 16


VECTOR_BYTES = 2 * _register_bytes()
LANES = VECTOR_BYTES // 8  # of float64


def padded(size: int, multiple: int = LANES) -> int:
    """`size`, rounded up to a multiple."""
    return -(-size // multiple) * multiple


def lanes_last(values: Array, padding: float | Literal["edge"] = 0.0) -> Array:
    """A C-ordered copy whose last axis is padded to whole vectors; "edge" repeats its last cell."""
    length = values.shape[-1]
    out = np.empty((*values.shape[:-1], padded(length)))
    if length % LANES:  # filling all of it is quicker than filling a narrow strip
        out[...] = values[..., -1:] if padding == "edge" else padding
    out[..., :length] = values
    return out


class _Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"vector({dtype} x {count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def _vector_of(dtype: Any) -> _Vector:
    return _Vector(dtype, 8 * VECTOR_BYTES // dtype.bitwidth)


_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _broadcast(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, count)(None))


def _as_vectors(context: Any, builder: Any, values: Any, kinds: Any, vector: _Vector) -> list[Any]:
    return [
        value
        if isinstance(kind, _Vector)
        else _broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.count)
        for value, kind in zip(values, kinds, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Vector)), None)


def _call(builder: Any, name: str, vector: _Vector, result: Any, *args: Any) -> Any:
    lane = "i1" if vector.dtype == types.boolean else f"f{vector.dtype.bitwidth}"
    full_name = f"llvm.{name}.v{vector.count}{lane}" + (".p0" if "masked" in name else "")
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), args)


def _define_operator(function: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    @type_callable(function)
    def result_type(_: Any) -> Callable[[Any, Any], Any]:
        def typer(left: Any, right: Any) -> Any:
            vector = _first_vector(left, right)
            return _Vector(types.boolean, vector.count) if vector and compares else vector

        return typer

    @lower_builtin(function, _Vector, _Vector)
    @lower_builtin(function, _Vector, types.Number)
    @lower_builtin(function, types.Number, _Vector)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _first_vector(*signature.args)
        return emit(builder, *_as_vectors(context, builder, args, signature.args, vector))


def _define_arithmetic(name: str, instruction: str) -> None:
    # Fused multiply-adds, but no reordering: a difference is taken where it is written.
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=("contract",))

    _define_operator(getattr(operator, name), emit)
    _define_operator(getattr(operator, "i" + name), emit)


def _define_comparison(name: str, symbol: str) -> None:
    _define_operator(
        getattr(operator, name),
        lambda builder, left, right: builder.fcmp_ordered(symbol, left, right),
        compares=True,
    )


for _names in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    _define_arithmetic(*_names)
for _names in [("lt", "<"), ("gt", ">"), ("eq", "==")]:
    _define_comparison(*_names)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    """Where `array[index]` lies, and how many cells its row has from there on."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True))
    else:
        parts = [(args[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    vectors = context.get_value_type(_vector_of(array_type.dtype))
    row_length = cgutils.unpack_tuple(builder, array.shape)[-1]
    return builder.bitcast(pointer, vectors.as_pointer()), builder.sub(row_length, index[-1])


def _holds_vectors(array: Any, index: Any) -> bool:
    depth = len(index) if isinstance(index, types.BaseTuple) else 1
    return bool(array.layout == "C" and array.ndim == depth)


def _first_lanes(builder: Any, cells: Any, count: int) -> Any:
    places = ir.VectorType(_INT32, count)(list(range(count)))
    return builder.icmp_signed(
        "<", places, _broadcast(builder, builder.trunc(cells, _INT32), count)
    )


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of this array's cells a vector holds."""
    count = _vector_of(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def full(_: Any, array: Any, value: Any) -> Any:
    """A vector of this array's dtype, with `value` in every lane."""
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vectors(context, builder, args[1:], signature.args[1:], vector)[0]

    return vector(array, value), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`. The row must be padded to hold all of it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args)[0], align=1)

    return (_vector_of(array.dtype)(array, index), emit) if _holds_vectors(array, index) else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `array[index]` on. The row must be padded to hold all of it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args)[0], align=1)

    fits = _holds_vectors(array, index) and vector == _vector_of(array.dtype)
    return (types.none(array, index, vector), emit) if fits else None


@intrinsic
def load_clipped(_: Any, array: Any, index: Any) -> Any:
    """`load` for a row of any length: the lanes past its end are zero."""
    vector = _vector_of(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, cells = _address(context, builder, signature, args)
        zeros = context.get_value_type(vector)(None)
        result = cgutils.alloca_once(builder, zeros.type)
        has_room = builder.icmp_signed(">=", cells, cells.type(vector.count))
        with builder.if_else(has_room, likely=True) as (whole, clipped):
            with whole:
                builder.store(builder.load(pointer, align=1), result)
            with clipped:
                masked = pointer, _INT32(1), _first_lanes(builder, cells, vector.count), zeros
                builder.store(_call(builder, "masked.load", vector, zeros.type, *masked), result)
        return builder.load(result)

    return (vector(array, index), emit) if _holds_vectors(array, index) else None


@intrinsic
def store_clipped(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store` for a row of any length: the lanes past its end are dropped."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, cells = _address(context, builder, signature, args)
        has_room = builder.icmp_signed(">=", cells, cells.type(vector.count))
        with builder.if_else(has_room, likely=True) as (whole, clipped):
            with whole:
                builder.store(args[2], pointer, align=1)
            with clipped:
                masked = args[2], pointer, _INT32(1), _first_lanes(builder, cells, vector.count)
                _call(builder, "masked.store", vector, ir.VoidType(), *masked)

    fits = _holds_vectors(array, index) and vector == _vector_of(array.dtype)
    return (types.none(array, index, vector), emit) if fits else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache. An index past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, signature, args)[0]
        for_reading, into_second_level, as_data = _INT32(0), _INT32(2), _INT32(1)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.bitcast(pointer, cgutils.voidptr_t)
        builder.call(hint, [pointer, for_reading, into_second_level, as_data])

    return (types.none(array, index), emit) if _holds_vectors(array, index) else None


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen` where the condition holds. One of the two may be a scalar."""
    vector = _first_vector(chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sides = _as_vectors(context, builder, args[1:], signature.args[1:], vector)
        return builder.select(args[0], *sides)

    return vector(condition, chosen, otherwise), emit


@intrinsic
def first(_: Any, vector: Any, count: Any, otherwise: Any) -> Any:
    """The vector's first `count` lanes, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = _as_vectors(context, builder, args[2:], signature.args[2:], vector)[0]
        return builder.select(_first_lanes(builder, args[1], vector.count), args[0], rest)

    return vector(vector, types.intp, otherwise), emit


def _define_extreme(symbol: str) -> Any:
    @intrinsic
    def extreme(_: Any, left: Any, right: Any) -> Any:
        vector = _first_vector(left, right)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            sides = _as_vectors(context, builder, args, signature.args, vector)
            return builder.select(builder.fcmp_ordered(symbol, *sides), *sides)

        return vector(left, right), emit

    return extreme


maximum, minimum = _define_extreme(">"), _define_extreme("<")


@intrinsic
def anywhere(_: Any, condition: Any) -> Any:
    """Whether the condition holds in any lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.or", condition, ir.IntType(1), args[0])

    return types.boolean(condition), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = args[0].type.element
        result = _call(builder, "vector.reduce.fadd", vector, lane, lane(-0.0), args[0])
        result.fastmath.add("reassoc")
        return result

    return vector.dtype(vector), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest of the lanes, none of which is NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = _call(builder, "vector.reduce.fmax", vector, args[0].type.element, args[0])
        result.fastmath.update(["nnan", "nsz"])
        return result

    return vector.dtype(vector), emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "sqrt", vector, args[0].type, args[0])

    return vector(vector), emit


_DOUBLES = _vector_of(types.float64)
_WORDS = ir.VectorType(_INT64, LANES)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_ROUNDER = (
    1.5 * 2.0**_MANTISSA_BITS
)  # added to a float, it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4338000000000000


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        doubles = args[0].type
        biased = builder.fadd(args[0], doubles(_ROUNDER + _EXPONENT_BIAS), flags=("contract",))
        bits = builder.shl(builder.bitcast(biased, _WORDS), _WORDS(_MANTISSA_BITS))
        return builder.bitcast(bits, doubles)

    return _DOUBLES(_DOUBLES), emit


@intrinsic
def _floor_log2(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        doubles = args[0].type
        biased = builder.lshr(builder.bitcast(args[0], _WORDS), _WORDS(_MANTISSA_BITS))
        shifted = builder.bitcast(builder.or_(biased, _WORDS(_ROUNDER_BITS)), doubles)
        return builder.fsub(shifted, doubles(_ROUNDER + _EXPONENT_BIAS), flags=("contract",))

    return _DOUBLES(_DOUBLES), emit


@intrinsic
def _polynomial(_: Any, vector: Any, coefficients: Any) -> Any:
    """Horner's rule, unrolled. The highest power comes first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalars = cgutils.unpack_tuple(builder, args[1])
        result, *rest = _as_vectors(context, builder, scalars, coefficients, vector)
        for coefficient in rest:
            product = builder.fmul(result, args[0], flags=("contract",))
            result = builder.fadd(product, coefficient, flags=("contract",))
        return result

    return vector(vector, coefficients), emit


_LOG_2 = math.log(2)
_LOG_2_HEAD, _LOG_2_TAIL = 0.693145751953125, 1.42860682030941723212e-6  # n * head is exact
_COSH_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -2))
_SINH_SERIES = tuple(1 / math.factorial(power) for power in range(11, 0, -2))
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
# Results stay this far above the subnormal numbers, whose arithmetic is slow.
SMALLEST_EXPONENT = -600.0


@inlined
def exp(x: Any) -> Any:
    """e**x for float64 x up to 700, and zero at or below `SMALLEST_EXPONENT` and for NaN."""
    twos = (x * (1 / _LOG_2) + _ROUNDER) - _ROUNDER
    rest = (x - twos * _LOG_2_HEAD) - twos * _LOG_2_TAIL
    square = rest * rest  # two short chains of products run side by side
    series = _polynomial(square, _COSH_SERIES) + rest * _polynomial(square, _SINH_SERIES)
    return where(x > SMALLEST_EXPONENT, series * _power_of_two(twos), 0.0)


@inlined
def log(x: Any) -> Any:
    """The logarithm of float64 x between 1e-307 and 1e307."""
    twos = _floor_log2(x * 2**0.5)
    mantissa = x * _power_of_two(0.0 - twos)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return twos * _LOG_2 + ratio * _polynomial(ratio * ratio, _ATANH_SERIES)
