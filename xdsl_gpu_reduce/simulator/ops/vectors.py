"""One-dimensional `vector` ops, bitcasts and LLVM's structs."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from xdsl.ir import Operation

from xdsl_gpu_reduce.simulator.execution.decoder import Decoder, RunOp, handles
from xdsl_gpu_reduce.simulator.machine.state import Index, Machine
from xdsl_gpu_reduce.simulator.ops.elementwise import lift
from xdsl_gpu_reduce.simulator.values.arithmetic import arith_name, binary
from xdsl_gpu_reduce.simulator.values.attributes import keyword, numbers
from xdsl_gpu_reduce.simulator.values.elements import Array, element_of, length_of
from xdsl_gpu_reduce.simulator.values.value import (
    POISON,
    Value,
    choose,
    concatenate,
    regroup,
    truth,
)

_OUTSIDE = "thread {thread} names an element that the vector does not have"


def _elements(vector: Value, positions: Sequence[int]) -> Value:
    return vector.rearranged(lambda array: array.take(positions, axis=2))


@handles("vector.broadcast", "vector.splat")
def _broadcast(op: Operation, decoder: Decoder) -> RunOp:
    positions = [i % length_of(op.operands[0].type) for i in range(length_of(op.results[0].type))]
    return lambda m, value: _elements(value, positions)


@handles("vector.from_elements", "vector.shape_cast")
def _from_elements(op: Operation, decoder: Decoder) -> RunOp:
    length_of(op.results[0].type)
    return lambda m, *values: concatenate(values)


@handles("vector.to_elements")
def _to_elements(op: Operation, decoder: Decoder) -> RunOp:
    return lambda m, vector: [_elements(vector, [i]) for i in range(len(op.results))]


@handles("vector.extract", "vector.extract_strided_slice")
def _extract(op: Operation, decoder: Decoder) -> RunOp:
    element, length = element_of(op.results[0].type), length_of(op.operands[0].type)
    start = (*numbers(op, "static_position"), *numbers(op, "offsets"), 0)[0]
    positions = range(start, start + length_of(op.results[0].type))

    def extract(m: Machine, vector: Value, *dynamic: Value) -> Value:
        at = np.asarray(m.index(op, dynamic[0]) if dynamic else start)
        result = _elements(vector, [0])
        for i in range(1, length):
            result = choose(at == i, _elements(vector, [i]), result)
        return m.undefine(op, result, element, (at < 0) | (at >= length), _OUTSIDE, poison=True)

    return extract if not 0 <= start < length else lambda m, vector: _elements(vector, positions)


@handles("vector.insert", "vector.insert_strided_slice")
def _insert(op: Operation, decoder: Decoder) -> RunOp:
    element, length = element_of(op.results[0].type), length_of(op.results[0].type)
    count = length_of(op.operands[0].type)
    start = (*numbers(op, "static_position"), *numbers(op, "offsets"), 0)[0]
    each = np.arange(length).reshape(1, 1, -1)
    spread = [(i - start) % count for i in range(length)]

    def insert(m: Machine, part: Value, vector: Value, *dynamic: Value) -> Value:
        at: Index = m.index(op, dynamic[0]) if dynamic else start
        result = choose((at <= each) & (each < at + count), _elements(part, spread), vector)
        outside = np.asarray((at < 0) | (at >= length))
        return m.undefine(op, result, element, outside, _OUTSIDE, poison=True)

    return insert


@handles("vector.shuffle")
def _shuffle(op: Operation, decoder: Decoder) -> RunOp:
    element, mask = element_of(op.results[0].type), numbers(op, "mask")
    length_of(op.results[0].type)
    unset = np.array([[mask]]) < 0
    return lambda m, a, b: m.undefine(
        op, _elements(concatenate((a, b)), mask), element, unset, _OUTSIDE, poison=True
    )


@handles("vector.create_mask")
def _create_mask(op: Operation, decoder: Decoder) -> RunOp:
    each = np.arange(length_of(op.results[0].type)).reshape(1, 1, -1)
    return lambda m, count: truth(each < m.index(op, count, "a mask"))


@handles("vector.reduction")
def _reduction(op: Operation, decoder: Decoder) -> RunOp:
    element, length = element_of(op.results[0].type), length_of(op.operands[0].type)
    combine = lift(op, binary(arith_name(keyword(op, "kind"), element), element))

    def run(m: Machine, vector: Value, *start: Value) -> Value:
        return reduce(
            partial(combine, m), (*start, *(_elements(vector, [i]) for i in range(length)))
        )

    return run


@handles("vector.bitcast", "llvm.bitcast")
def _bitcast(op: Operation, decoder: Decoder) -> RunOp:
    source, result = element_of(op.operands[0].type), element_of(op.results[0].type)
    length_of(op.results[0].type)
    if source.width == result.width:
        return lambda m, value: value
    step = int(np.gcd(source.width, result.width))
    ones = np.array(result.ones, result.dtype)

    def causes(cause: Array) -> Array:
        pieces = cause.repeat(source.width // step, axis=2)
        return pieces.reshape(*cause.shape[:2], -1, result.width // step).max(axis=3)

    def bitcast(m: Machine, value: Value) -> Value:
        cast = Value(regroup(value.bits, source, result))
        if m.tracker:
            cast.terms = m.tracker.regroup(value, source, result)
        if value.undefined is None or value.cause is None:
            return cast
        cause, undefined = causes(value.cause), regroup(value.undefined, source, result)
        return cast.with_undefined(np.where(cause >= POISON, ones, undefined), cause)

    return bitcast


@handles("llvm.extractvalue")
def _extract_value(op: Operation, decoder: Decoder) -> RunOp:
    position = numbers(op, "position")[0]
    return lambda m, struct: struct[position]
