"""Reductions over any set of lanes.

A fixed butterfly fails here even with the identity for missing partners, because a missing
lane relays nothing: with lanes 0 and 3 alone, xor 1 and xor 2 never bring them together.
"""

from functools import partial

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from xdsl_gpu_reduce.bits import bits_of
from xdsl_gpu_reduce.dialects import nvvm
from xdsl_gpu_reduce.lowering import amd, packing, shuffles
from xdsl_gpu_reduce.lowering.combiner import Kind, combine_if
from xdsl_gpu_reduce.lowering.emitter import Values
from xdsl_gpu_reduce.lowering.integers import Int
from xdsl_gpu_reduce.lowering.threads import Threads
from xdsl_gpu_reduce.targets.chips import Feature, Vendor


def reduce_masked(threads: Threads, bits: int, kind: Kind, values: Values) -> Values:
    """Every lane that is here gets the result for the lanes of its cluster that are."""
    chip, mask = threads.target.chip, threads.here()
    reach = Feature.WAVE_BPERMUTE if bits & 32 else Feature.BPERMUTE
    if chip.vendor is Vendor.NVIDIA or chip.has(reach):
        return _butterfly(threads, mask, bits, kind, values)
    return _lane_by_lane(threads, mask, bits, kind, values)


def _butterfly(threads: Threads, mask: Int, bits: int, kind: Kind, values: Values) -> Values:
    """Each lane reads the highest lane that is here among those that hold the other half."""
    emit, type, lanes = threads.emit, mask.value.type, threads.target.lanes
    settled = 0
    for bit in bits_of(bits):
        pattern = sum(1 << lane for lane in range(lanes) if not lane & ~settled)
        first = (threads.lane & ~settled ^ bit).cast("extui", type)
        partners = mask & Int.of(emit, pattern, type) << first
        source = _count(partners, "math.ctlz") ^ lanes - 1 if settled else threads.lane ^ bit
        present = partners.compare("ne", 0)
        others = [packing.map_words(emit, v, partial(_read, threads, source)) for v in values]
        values = [
            combine_if(emit, kind, present, mine, other)
            for mine, other in zip(values, others, strict=True)
        ]
        settled |= bit
    return values


def _read(threads: Threads, lane: Int, word: SSAValue) -> SSAValue:
    if threads.target.chip.vendor is Vendor.NVIDIA:
        return shuffles.shfl(threads, nvvm.ShflKind.IDX, word, lane)
    return amd.bpermute(threads, word, lane)


def _lane_by_lane(threads: Threads, mask: Int, bits: int, kind: Kind, values: Values) -> Values:
    """For AMD chips that cannot read across the wave: all lanes read each lane in turn."""
    emit, type = threads.emit, values[0].type

    def take_lowest(unread: SSAValue, *sums: SSAValue) -> Values:
        rest = Int(emit, unread)
        source = _count(rest, "math.cttz")
        read = partial(amd.readlane, threads, lane=source)
        is_mine = ((source ^ threads.lane) & ~bits).compare("eq", 0)
        return [(rest & rest - 1).value] + [
            combine_if(emit, kind, is_mine, total, packing.map_words(emit, value, read))
            for total, value in zip(sums, values, strict=True)
        ]

    def any_unread(unread: SSAValue, *_: SSAValue) -> SSAValue:
        return Int(emit, unread).compare("ne", 0)

    start = [emit.constant(kind.identity(type), type)] * len(values)
    return emit.loop([mask.value, *start], any_unread, take_lowest)[1:]


def _count(mask: Int, name: str) -> Int:
    zeros = mask.emit.pure(name, [mask.value], mask.value.type)
    return Int(mask.emit, zeros).cast("trunci", i32)
