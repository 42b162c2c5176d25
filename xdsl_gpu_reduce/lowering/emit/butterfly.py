"""The one loop that combines lanes: pack, move, unpack, combine.

For `add` on four lanes, a two-way schedule emits

    %a = move xor 1, %v     %b = arith.addf %v, %a
    %c = move xor 2, %b     %r = arith.addf %b, %c

and all four lanes hold `(v0 + v1) + (v2 + v3)`.
"""

from collections.abc import Callable

from xdsl.ir import SSAValue

from xdsl_gpu_reduce.bits import lowest_bit
from xdsl_gpu_reduce.lowering.emit import packing
from xdsl_gpu_reduce.lowering.emit.backend import Backend, Read, Reduce, Swap
from xdsl_gpu_reduce.lowering.emit.combiner import Combiner
from xdsl_gpu_reduce.lowering.emit.emitter import Values
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.schedule import Schedule, Step

Held = dict[int, SSAValue]
"""A lane's values by index.

After a reduce-scatter on the lane bits `mask`, key `i` of lane `l` is value
`i + ((l & mask) >> shift)`. With 8 values and `mask = 0b11`, the keys are 0 and 4: lane 0 holds
values 0 and 4, lane 1 holds 1 and 5, lane 2 holds 2 and 6, and lane 3 holds 3 and 7.
"""


def run_schedule(
    backend: Backend,
    threads: Threads,
    schedule: Schedule,
    combine: Combiner,
    held: Held,
    count: int,
    remaining: Callable[[], Int],
) -> Held:
    """Reduces `count` values. The lane `d` above has a value if `remaining()` exceeds `d`."""
    emit = threads.emit
    if isinstance(schedule.shortcut, Reduce):
        return {index: schedule.shortcut.apply(threads, value) for index, value in held.items()}
    left = remaining() if any(step.guarded for step in schedule.steps) else None

    def meet(step: Step, low: SSAValue, high: SSAValue) -> SSAValue:
        mine, other = _exchange(threads, step, low, high)
        if not combine.is_speculatable:  # A lane whose result is dropped may have read anything.
            is_reader = (threads.id & 2 * step.bit - 1).compare("eq", 0)
            other = emit.select(is_reader, other, mine)
        if left is None or not step.guarded:
            return combine(emit, mine, other)
        return combine.where(emit, left.compare("sgt", step.bit), mine, other)

    for step in schedule.steps:
        apart = step.bit // lowest_bit(schedule.scattered) if step.scatters else 0
        held = {
            index: meet(step, value, held.get(index | apart, value))
            for index, value in held.items()
            if not index & apart
        }
    if not schedule.gather:
        results = backend.keep_apart(threads, schedule, combine.kind, list(held.values()))
        return dict(zip(held, results, strict=True))
    return {
        index + number: move.apply(threads, value)
        for index, value in held.items()
        for number, move in enumerate(schedule.gather)
        if index + number < count and isinstance(move, Read)
    }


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
