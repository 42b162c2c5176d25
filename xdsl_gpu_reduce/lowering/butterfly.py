"""The one loop that combines lanes: pack, move, unpack, combine.

For `add` on four lanes, a two-way schedule emits

    %a = move xor 1, %v     %b = arith.addf %v, %a
    %c = move xor 2, %b     %r = arith.addf %b, %c

and all four lanes hold `(v0 + v1) + (v2 + v3)`.
"""

from collections.abc import Callable

from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from xdsl_gpu_reduce.bits import lowest_bit
from xdsl_gpu_reduce.lowering import amd, packing
from xdsl_gpu_reduce.lowering.combiner import Combiner, Kind, combine_if, takes_garbage
from xdsl_gpu_reduce.lowering.emitter import Values
from xdsl_gpu_reduce.lowering.integers import Int
from xdsl_gpu_reduce.lowering.moves import Read, Swap
from xdsl_gpu_reduce.lowering.schedule import Schedule, Step
from xdsl_gpu_reduce.lowering.threads import Threads
from xdsl_gpu_reduce.targets.chips import Feature

Held = dict[int, SSAValue]
"""A lane's values by index. A lane adds the number that its scattered bits spell to each."""


def run_schedule(
    threads: Threads,
    schedule: Schedule,
    combine: Combiner,
    held: Held,
    count: int,
    remaining: Callable[[], Int],
) -> Held:
    """Reduces `count` values. The lane `d` above has a value if `remaining()` exceeds `d`."""
    emit = threads.emit
    if schedule.shortcut:
        return {index: schedule.shortcut.apply(threads, value) for index, value in held.items()}
    left = remaining() if any(step.guarded for step in schedule.steps) else None

    def meet(step: Step, low: SSAValue, high: SSAValue) -> SSAValue:
        mine, other = _exchange(threads, step, low, high)
        if not takes_garbage(combine):  # A lane whose result is dropped may have read anything.
            is_reader = (threads.id & 2 * step.bit - 1).compare("eq", 0)
            other = emit.select(is_reader, other, mine)
        if left is None or not step.guarded:
            return combine(emit, mine, other)
        return combine_if(emit, combine, left.compare("sgt", step.bit), mine, other)

    for step in schedule.steps:
        apart = step.bit // lowest_bit(schedule.scattered) if step.scatters else 0
        held = {
            index: meet(step, value, held.get(index | apart, value))
            for index, value in held.items()
            if not index & apart
        }
    if not schedule.collect:
        if len(held) > 1 and _would_lose_dpp(threads, schedule, combine, held[0]):
            return {index: amd.keep_scalar(threads, value) for index, value in held.items()}
        return held
    return {
        index + number: move.apply(threads, value)
        for index, value in held.items()
        for number, move in enumerate(schedule.collect)
        if index + number < count
    }


def reduce_values(
    threads: Threads, schedule: Schedule, combine: Combiner, values: Values
) -> list[SSAValue]:
    """Over the lanes that exist, for a schedule that leaves every result in every lane."""
    held = dict(enumerate(values))
    results = run_schedule(threads, schedule, combine, held, len(held), lambda: threads.remaining)
    return list(results.values())


def _would_lose_dpp(threads: Threads, schedule: Schedule, combine: Combiner, one: SSAValue) -> bool:
    """Whether LLVM might turn two of the combines into a packed one, which needs separate moves."""
    has_packed = threads.target.chip.has(Feature.PACKED_F32) and one.type == f32
    mostly_dpp = 2 * sum(step.move.price.fuses for step in schedule.steps) > len(schedule.steps)
    return has_packed and mostly_dpp and combine in (Kind("addf"), Kind("mulf"))


def _exchange(threads: Threads, step: Step, low: SSAValue, high: SSAValue) -> Values:
    """The lower lane of each pair gets both lanes' `low`, and the upper both lanes' `high`."""
    emit, move = threads.emit, step.move
    if isinstance(move, Swap):
        words = zip(packing.to_words(emit, low), packing.to_words(emit, high), strict=True)
        swapped = [move.swap(threads, a, b) for a, b in words]
        return [packing.from_words(emit, side, low.type) for side in zip(*swapped, strict=True)]
    assert isinstance(move, Read)
    kept = sent = low
    if high is not low:
        is_upper = (threads.lane & step.bit).compare("ne", 0)
        kept, sent = emit.select(is_upper, high, low), emit.select(is_upper, low, high)
    return kept, move.apply(threads, sent)
