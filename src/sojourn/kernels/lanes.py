"""A Numba number type that holds `WIDTH` doubles, one for each row of a block.

Code over `Lanes` reads as if it were for one row, and every operation is a vector
instruction. LLVM splits the vector to suit the processor.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from sojourn.kernels.compile import inlined, subroutine

WIDTH = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BYTES = 8 * WIDTH


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = LanesType()


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front_end_type: Any) -> None:
        super().__init__(manager, front_end_type, _VECTOR)


def _splat(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
    )


def _define_operator(instruction: str, *functions: Any) -> None:
    operands = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (_splat(builder, argument) for argument in arguments)
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _LANES if (a, b) in operands else None)
        for pair in operands:
            lower_builtin(function, *pair)(lower)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv, operator.itruediv)


@intrinsic
def _full(typing_context: Any, value: Any) -> Any:
    return _LANES(types.float64), lambda context, builder, _, args: _splat(builder, args[0])


@intrinsic
def _maximum(typing_context: Any, left: Any, right: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _LANES(_LANES, _LANES), lower


@intrinsic
def _any_above(typing_context: Any, left: Any, right: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_LANES, _LANES), lower


@intrinsic
def _lane(typing_context: Any, vector: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float64(_LANES, types.intp), lower


@intrinsic
def _with_lane(typing_context: Any, vector: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(args[0], args[2], args[1])

    return _LANES(_LANES, types.intp, types.float64), lower


def _array_of_lanes(
    context: Any, builder: Any, kind: Any, data: Any, shape: Any, owner: Any
) -> Any:
    size = context.get_constant(types.intp, _BYTES)
    strides = [size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    view = context.make_array(kind)(context, builder)
    pointer = builder.bitcast(data, view.data.type)
    populate_array(view, data=pointer, shape=shape, strides=strides, itemsize=size, meminfo=owner)
    return view._getvalue()


@intrinsic
def _zeros(typing_context: Any, shape: Any) -> Any:
    kind = types.Array(_LANES, len(shape), "C", aligned=False)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, args[0])
        size = context.get_constant(types.intp, _BYTES)
        for length in lengths:
            size = builder.mul(size, length)
        owner = context.nrt.meminfo_alloc_aligned(builder, size, 64)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, size, 0)
        return _array_of_lanes(context, builder, kind, data, lengths, owner)

    return kind(types.UniTuple(types.intp, len(shape))), lower


@intrinsic
def _blocks(typing_context: Any, array: Any) -> Any:
    if array.layout != "C" or array.dtype != types.float64:
        return None
    kind = types.Array(_LANES, array.ndim, "C", aligned=False)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        shape = cgutils.unpack_tuple(builder, source.shape)
        shape[-1] = builder.udiv(shape[-1], shape[-1].type(WIDTH))
        return _array_of_lanes(context, builder, kind, source.data, shape, None)

    return kind(array), lower


# Intrinsics are called without their typing context, which a type checker cannot know.
full: Any = _full  # full(x): x in every lane
maximum: Any = _maximum  # maximum(u, v), lane by lane
any_above: Any = _any_above  # any_above(u, v): u > v in some lane
lane: Any = _lane  # lane(u, i): the number in lane i
with_lane: Any = _with_lane  # with_lane(u, i, x): u with x in lane i
zeros: Any = _zeros  # zeros(shape): a new array of Lanes
blocks: Any = _blocks  # blocks(a): doubles with a padded last axis, as Lanes; `a` must outlive it


@subroutine
def clear(array: Any) -> None:
    for i in range(array.size):
        array.flat[i] = full(0.0)


@inlined
def log(u: Any) -> Any:
    for i in range(WIDTH):
        u = with_lane(u, i, np.log(lane(u, i)))
    return u


@inlined
def exp(u: Any) -> Any:
    for i in range(WIDTH):
        u = with_lane(u, i, np.exp(lane(u, i)))
    return u


@inlined
def unless_above(u: Any, limit: float) -> Any:
    """u, with 0 in the lanes that are above `limit` or undefined."""
    for i in range(WIDTH):
        if not lane(u, i) <= limit:
            u = with_lane(u, i, 0.0)
    return u


@inlined
def gathered(table: Any, rows: Any, block: int, column: int) -> Any:
    """`table[rows, column]` for the rows of one block."""
    u = full(0.0)
    for i in range(WIDTH):
        u = with_lane(u, i, table[np.uint64(rows[np.uint64(block * WIDTH + i)]), column])
    return u


def padded(array: np.ndarray) -> np.ndarray:
    """`array` with its last column repeated until whole blocks fill the last axis."""
    spare = -array.shape[-1] % WIDTH
    if spare:
        array = np.concatenate([array, np.repeat(array[..., -1:], spare, axis=-1)], axis=-1)
    return np.ascontiguousarray(array)
