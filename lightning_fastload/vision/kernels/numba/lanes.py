"""Vectors of sixteen 16-bit integers for numba kernels. LLVM maps them to whatever SIMD the machine has.

Offsets count elements of a flat array, and are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from lightning_fastload.core.jit import intrinsic

LANES = 16

_SHORT, _INT = ir.IntType(16), ir.IntType(32)
_VECTOR, _HALF = ir.VectorType(_SHORT, LANES), ir.VectorType(_SHORT, LANES // 2)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_LANES = _LanesType()


def _pointer(context: Any, builder: Any, array_type: Any, place: Any, target: Any) -> Any:
    array, offset = place
    start = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [offset]), target.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _all(vector: Any, value: int) -> Any:
    return ir.Constant(vector, [value] * vector.count)


@intrinsic
def splat(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = builder.insert_element(_all(_VECTOR, 0), arguments[0], _INT(0))
        return _shuffle(builder, one, one, [0] * LANES)

    return _LANES(types.int16), generate


@intrinsic
def load(typing_context: Any, array: Any, offset: Any) -> Any:
    """From int16 as they are, or from uint8 times 128."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES)
        values = builder.load(_pointer(context, builder, array, arguments, stored), align=1)
        return values if stored == _VECTOR else builder.shl(builder.zext(values, _VECTOR), _all(_VECTOR, 7))

    return _LANES(array, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, offset: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, array, arguments[:2], _VECTOR), align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, values), generate


@intrinsic
def add_product(typing_context: Any, total: Any, first: Any, second: Any) -> Any:
    """`total + first * second / 2**15`, rounded alike on every machine."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if "+avx2" in context.codegen().magic_tuple()[2].split(","):
            # LLVM does not find this instruction by itself.
            kind = ir.FunctionType(_VECTOR, [_VECTOR, _VECTOR])
            multiply = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmul.hr.sw")
            return builder.add(arguments[0], builder.call(multiply, arguments[1:]))
        wide = ir.VectorType(_INT, LANES)
        product = builder.add(builder.mul(*(builder.sext(each, wide) for each in arguments[1:])), _all(wide, 1 << 14))
        return builder.add(arguments[0], builder.trunc(builder.ashr(product, _all(wide, 15)), _VECTOR))

    return _LANES(total, first, second), generate


def _clamped(then: Callable[[Any, Any], Any]) -> Any:
    """An operation on levels times 64, after they are clamped to what a byte holds."""

    @intrinsic
    def operation(typing_context: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (result,) = arguments
            for comparison, limit in (("<", _all(_VECTOR, 0)), (">", _all(_VECTOR, 255 * 64))):
                result = builder.select(builder.icmp_signed(comparison, result, limit), limit, result)
            return then(builder, result)

        return _LANES(values), generate

    return operation


to_levels_times_128 = _clamped(lambda builder, values: builder.add(values, values))
to_levels = _clamped(lambda builder, values: builder.ashr(builder.add(values, _all(_VECTOR, 32)), _all(_VECTOR, 6)))


def _transpose_halves(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose the 8 x 8 matrix in each half of eight vectors, by shuffles that every SIMD set has."""
    for run in (1, 2, 4):
        picks = [
            [
                half + start + group + side + index
                for half in (0, 8)
                for group in range(0, 4, run)
                for side in (0, LANES)
                for index in range(run)
            ]
            for start in (0, 4)
        ]
        pairs = [(row, row + run) for row in range(8) if not row & run]
        vectors = [
            _shuffle(builder, vectors[first], vectors[second], each) for first, second in pairs for each in picks
        ]
    return vectors


@intrinsic
def rows_to_columns(typing_context: Any, rows: Any, corner: Any, pitch: Any, columns: Any, first: Any) -> Any:
    """Store 16 rows of 8 int16, which start at `corner` and lie `pitch` apart, as 8 vectors from `first` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = [builder.load(each, align=1) for each in _row_pointers(context, builder, rows, *arguments[:3])]
        vectors = [_shuffle(builder, halves[row], halves[row + 8], list(range(LANES))) for row in range(8)]
        start = _pointer(context, builder, columns, arguments[3:], _VECTOR)
        for column, values in enumerate(_transpose_halves(builder, vectors)):
            builder.store(values, builder.gep(start, [_INT(column)]), align=1)
        return context.get_dummy_value()

    return types.void(rows, types.intp, types.intp, columns, types.intp), generate


@intrinsic
def columns_to_rows(typing_context: Any, rows: Any, corner: Any, pitch: Any, columns: Any, first: Any) -> Any:
    """The reverse of `rows_to_columns`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = _pointer(context, builder, columns, arguments[3:], _VECTOR)
        vectors = _transpose_halves(builder, [builder.load(builder.gep(start, [_INT(n)]), align=1) for n in range(8)])
        for row, place in enumerate(_row_pointers(context, builder, rows, *arguments[:3])):
            half = list(range(row & 8, (row & 8) + 8))
            builder.store(_shuffle(builder, vectors[row % 8], vectors[row % 8], half), place, align=1)
        return context.get_dummy_value()

    return types.void(rows, types.intp, types.intp, columns, types.intp), generate


def _row_pointers(context: Any, builder: Any, array_type: Any, array: Any, corner: Any, pitch: Any) -> list[Any]:
    offsets = (builder.add(corner, builder.mul(pitch, pitch.type(row))) for row in range(LANES))
    return [_pointer(context, builder, array_type, (array, offset), _HALF) for offset in offsets]
