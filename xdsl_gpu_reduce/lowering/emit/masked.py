"""Reductions over any set of lanes.

A fixed butterfly fails here even with the identity for missing partners, because a missing
lane relays nothing: with lanes 0 and 3 alone, xor 1 and xor 2 never bring them together.
"""

from collections.abc import Callable
from functools import partial

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from xdsl_gpu_reduce.bits import bits_of
from xdsl_gpu_reduce.lowering.emit import packing
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.lowering.emit.combiner import Combiner
from xdsl_gpu_reduce.lowering.emit.emitter import Values
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.emit.threads import Threads

_ReadLane = Callable[[Int, SSAValue], SSAValue]


def reduce_masked(
    backend: Backend, threads: Threads, bits: int, combine: Combiner, values: Values
) -> Values:
    """Every active lane gets the result for the active lanes of its cluster."""
    reduce = _butterfly if backend.reads_any_lane(bits) else _lane_by_lane
    read = partial(backend.read_lane, threads, bits)
    return reduce(threads, read, backend.active_mask(threads), bits, combine, values)


def _butterfly(
    threads: Threads, read: _ReadLane, mask: Int, bits: int, combine: Combiner, values: Values
) -> Values:
    """Each lane reads the highest active lane among those that hold the other half."""
    emit, type, lanes = threads.emit, mask.value.type, threads.target.lanes
    settled = 0
    for bit in bits_of(bits):
        pattern = sum(1 << lane for lane in range(lanes) if not lane & ~settled)
        first = (threads.lane & ~settled ^ bit).cast("extui", type)
        partners = mask & Int.of(emit, pattern, type) << first
        source = _count(partners, "math.ctlz") ^ lanes - 1 if settled else threads.lane ^ bit
        present = partners.compare("ne", 0)
        others = [packing.map_words(emit, v, partial(read, source)) for v in values]
        values = [
            combine.where(emit, present, mine, other)
            for mine, other in zip(values, others, strict=True)
        ]
        settled |= bit
    return values


def _lane_by_lane(
    threads: Threads, read: _ReadLane, mask: Int, bits: int, combine: Combiner, values: Values
) -> Values:
    """For chips that cannot read across the wave: all lanes read each lane in turn."""
    emit, type = threads.emit, values[0].type

    def take_lowest(unread: SSAValue, *sums: SSAValue) -> Values:
        rest = Int(emit, unread)
        source = _count(rest, "math.cttz")
        move = partial(read, source)
        is_mine = ((source ^ threads.lane) & ~bits).compare("eq", 0)
        return [(rest & rest - 1).value] + [
            combine.where(emit, is_mine, total, packing.map_words(emit, value, move))
            for total, value in zip(sums, values, strict=True)
        ]

    def any_unread(unread: SSAValue, *_: SSAValue) -> SSAValue:
        return Int(emit, unread).compare("ne", 0)

    assert combine.kind is not None
    start = [emit.constant(combine.kind.identity(type), type)] * len(values)
    return emit.loop([mask.value, *start], any_unread, take_lowest)[1:]


def _count(mask: Int, name: str) -> Int:
    zeros = mask.emit.pure(name, [mask.value], mask.value.type)
    return Int(mask.emit, zeros).cast("trunci", i32)
