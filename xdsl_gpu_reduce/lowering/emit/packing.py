"""Turns values into 32-bit words and back, and vectors into pieces and back."""

from collections.abc import Callable, Collection
from functools import cache

from xdsl.dialects import vector as stock_vector
from xdsl.dialects.builtin import DenseArrayBase, i32, i64
from xdsl.ir import Attribute, SSAValue

from xdsl_gpu_reduce.dialects import vector
from xdsl_gpu_reduce.ir.types import (
    element_bits,
    element_type,
    integer,
    is_vector,
    length,
    vector_of,
    word_count,
)
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter, Values


def to_words(emit: Emitter, value: SSAValue) -> list[SSAValue]:
    """`value` is a scalar of any width, or a vector that fills one word."""
    count = word_count(value.type)
    if not is_vector(value.type):
        if element_bits(value.type) % 32 or count == 1:
            value = emit.cast("arith.bitcast", value, integer(element_bits(value.type)))
            value = emit.cast("arith.extui", value, integer(32 * count))
        if count == 1:
            return [value]
        value = from_elements(emit, [value])
    return elements(emit, emit.cast("vector.bitcast", value, vector_of(i32, count)))


def from_words(emit: Emitter, words: Values, type: Attribute) -> SSAValue:
    if is_vector(type):
        return emit.cast("vector.bitcast", from_elements(emit, words), type)
    bits, value = element_bits(type), words[0]
    if len(words) > 1:
        whole = integer(32 * len(words)) if bits % 32 else type
        joined = emit.cast("vector.bitcast", from_elements(emit, words), vector_of(whole, 1))
        value = elements(emit, joined)[0]
    if bits % 32:
        value = emit.cast("arith.trunci", value, integer(bits))
    return emit.cast("arith.bitcast", value, type)


def map_words(
    emit: Emitter,
    value: SSAValue,
    move: Callable[[SSAValue], SSAValue],
    direct: Collection[Attribute] = (),
) -> SSAValue:
    """Applies `move` to each i32 of `value`, or to `value` itself if its type is `direct`."""
    if value.type in direct:
        return move(value)
    return from_words(emit, [move(word) for word in to_words(emit, value)], value.type)


def elements(emit: Emitter, value: SSAValue) -> list[SSAValue]:
    return [take(emit, value, start, 1) for start in range(length(value.type))]


def from_elements(emit: Emitter, values: Values) -> SSAValue:
    name = "vector.broadcast" if len(values) == 1 else "vector.from_elements"
    return emit.pure(name, values, vector_of(values[0].type, len(values)))


@cache
def position(index: int) -> Attribute:
    return DenseArrayBase.from_list(i64, [index])


def take(emit: Emitter, value: SSAValue, start: int, count: int) -> SSAValue:
    """Elements of a vector: one as a scalar, several as a vector."""
    if count == 1:
        element = element_type(value.type)
        return emit.value("vector.extract", [value], element, static_position=position(start))
    if count == length(value.type):
        return value
    return emit.insert(vector.ExtractStridedSliceOp(value, [start], [count]))[0]


def put(emit: Emitter, piece: SSAValue, whole: SSAValue, start: int) -> SSAValue:
    """The reverse of `take`."""
    if not is_vector(piece.type):
        return emit.insert(stock_vector.InsertOp(piece, whole, [start]))[0]
    if piece.type == whole.type:
        return piece
    return emit.insert(vector.InsertStridedSliceOp(piece, whole, [start]))[0]
