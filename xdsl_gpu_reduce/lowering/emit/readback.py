"""After an `all_reduce`'s barrier: every thread gets from the stored partials to the result."""

from xdsl.ir import SSAValue

from xdsl_gpu_reduce.bits import log2
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.lowering.emit.buffers import Slot
from xdsl_gpu_reduce.lowering.emit.bundles import Bundle
from xdsl_gpu_reduce.lowering.emit.butterfly import run_schedule
from xdsl_gpu_reduce.lowering.emit.combiner import Combiner
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter, Values
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.exchange import Exchange, rereads


def read_back(backend: Backend, threads: Threads, each: Bundle[Exchange], start: Slot) -> Values:
    plan, shape, size = each.plan, threads.shape, each.plan.group_size
    if shape.size is not None:
        return _shared_out(backend, threads, each, start, -(-shape.size // size))
    whole_groups = threads.count >> log2(size)
    if shape.multiple % size == 0:
        return _shared_out(backend, threads, each, start, whole_groups)
    # A last group that is not whole lacks the lanes to share the partials out.
    rest = threads.count & size - 1
    return threads.emit.branch(
        rest.compare("eq", 0),
        lambda: _shared_out(backend, threads.with_active(-1), each, start, whole_groups),
        lambda: _alone(threads.emit, each, start, whole_groups + (rest if plan.has_tail else 1)),
    )


def _shared_out(
    backend: Backend, threads: Threads, each: Bundle[Exchange], start: Slot, partials: Int | int
) -> Values:
    """Neighbouring lanes fold a share of the partials each, and then combine."""
    emit, work, combine, back = threads.emit, each.work, each.combine, each.plan.readback
    if isinstance(partials, int):
        loaders = partials // back.per_lane
    else:
        loaders = partials + (back.per_lane - 1) >> log2(back.per_lane)
    position, share = (
        threads.id & back.readers - 1,
        threads.id & back.readers * back.values_per_load - 1,
    )
    pads = loaders != back.readers
    repeats = rereads(work.kind, back.values_per_load)
    if pads and repeats:
        share = _wrapped(position, loaders)

    def load(index: int) -> SSAValue:
        slot = start.plus(index, each.plan.stride).plus(share, back.per_lane * work.words)
        loaded = slot.load(work.type, back.per_lane)
        if isinstance(partials, int):
            value = _fold(emit, combine, loaded)
        else:
            value = _fold_some(emit, combine, loaded, partials - share * back.per_lane)
        if pads and not repeats and combine.kind:
            identity = emit.constant(combine.kind.identity(work.type), work.type)
            return emit.select(position.compare("ult", loaders), value, identity)
        return value

    def remaining() -> Int:
        return (Int.of(emit, loaders) if isinstance(loaders, int) else loaders) - position

    held = {index: load(index) for index in range(0, work.count, back.values_per_load)}
    return list(
        run_schedule(backend, threads, back.schedule, combine, held, work.count, remaining).values()
    )


def _wrapped(position: Int, count: Int | int) -> Int:
    """`position` if it is below `count`, else some other that is."""
    if isinstance(count, int) and count.bit_count() == 1:
        return position & count - 1
    return position.apply("minui", count - 1)


def _alone(emit: Emitter, each: Bundle[Exchange], start: Slot, partials: Int) -> Values:
    """Each thread folds all partials, in a loop that loads up to four words at a time."""
    work, combine = each.work, each.combine
    rows = [start.plus(index, each.plan.stride) for index in range(work.count)]
    if combine.kind:
        first, step = 0, max(4 // work.words, 1)
        totals = [emit.constant(combine.kind.identity(work.type), work.type)] * work.count
    else:
        first, step = 1, 1
        totals = [row.load(work.type)[0] for row in rows]

    def any_left(_index: SSAValue, left: SSAValue, *_: SSAValue) -> SSAValue:
        return Int(emit, left).compare("ne", 0)

    def take_next(index: SSAValue, left: SSAValue, *totals: SSAValue) -> Values:
        at, count = Int(emit, index), Int(emit, left)
        # Stopping at zero also hides the iteration count, so LLVM does not unroll this rare path.
        state = [(at + 1).value, (count.apply("maxui", step) - step).value]
        for total, row in zip(totals, rows, strict=True):
            loaded = row.plus(at, step * work.words).load(work.type, step)
            state.append(combine(emit, total, _fold_some(emit, combine, loaded, count)))
        return state

    state = [emit.constant(first), (partials - first).value, *totals]
    return emit.loop(state, any_left, take_next)[2:]


def _fold(emit: Emitter, combine: Combiner, values: Values) -> SSAValue:
    """A balanced tree. Combining a vector's halves lets a chip use packed instructions."""
    while (half := len(values) // 2) > 0:
        if combine.kind:
            pairs = zip(values[:half], values[half : 2 * half], strict=True)
        else:
            pairs = zip(values[: 2 * half : 2], values[1::2], strict=True)
        values = [*(combine(emit, a, b) for a, b in pairs), *values[2 * half :]]
    return values[0]


def _fold_some(emit: Emitter, combine: Combiner, values: Values, count: Int) -> SSAValue:
    """Of the first `count` values, and at least one."""
    total, *rest = values
    for place, value in enumerate(rest, 1):
        total = combine.where(emit, count.compare("sgt", place), total, value)
    return total
