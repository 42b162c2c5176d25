"""Lowers `gpu.all_reduce`. Every thread of the block gets the result.

    %r = gpu.all_reduce add %x uniform {} : (f32) -> f32

becomes, for 256 threads in subgroups of 32,

    %partial = <butterfly over 32 lanes> %x
    store %partial, %buffer[thread / 32]      all lanes of a subgroup store the same bits
    gpu.barrier
    %r = <sum of> load %buffer[0..8]          each subgroup for itself, so no second barrier
"""

from collections.abc import Sequence
from functools import partial

from xdsl_gpu_reduce.bits import log2, lowest_bit
from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.lowering.emit.buffers import Slot
from xdsl_gpu_reduce.lowering.emit.bundles import Bundle, Results
from xdsl_gpu_reduce.lowering.emit.butterfly import Held, run_schedule
from xdsl_gpu_reduce.lowering.emit.emitter import Values
from xdsl_gpu_reduce.lowering.emit.readback import read_back
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.exchange import Exchange


def lower_by_exchange(
    backend: Backend, threads: Threads, bundles: Sequence[Bundle[Exchange]], at: Slot
) -> Results:
    """Independent reductions lie side by side from `at` on, and share the barrier."""
    slots: list[Slot] = []
    for each in bundles:
        slots.append(at)
        _publish(backend, threads, each, at)
        at = at.plus(1, each.plan.words)
    backend.barrier(threads.emit)
    results: Results = {}
    for each, slot in zip(bundles, slots, strict=True):
        results |= each.decode(threads.emit, read_back(backend, threads, each, slot))
    return results


def _publish(backend: Backend, threads: Threads, each: Bundle[Exchange], start: Slot) -> None:
    emit, plan, words = threads.emit, each.plan, each.work.words
    schedule, size, pieces = plan.publish, plan.group_size, dict(enumerate(each.encode(emit)))
    group_slot = start.plus(threads.group_id(size), words)

    def store(held: Held, slot: Slot) -> Values:
        for index, value in held.items():
            slot.plus(index, plan.stride).store(value)
        return ()

    def reduce_and_store(lanes: Threads) -> Values:
        held = run_schedule(
            backend,
            lanes,
            schedule,
            each.combine,
            pieces,
            len(pieces),
            lambda: threads.count - threads.id,
        )
        number = (threads.id & schedule.scattered) >> log2(lowest_bit(schedule.scattered))
        write = partial(store, held, group_slot.plus(number, plan.stride))
        mask, side = schedule.holders
        return emit.branch((threads.id & mask).compare("eq", side), write) if mask else write()

    if plan.has_tail:
        emit.branch(
            (threads.id | size - 1).compare("ult", threads.count),
            lambda: reduce_and_store(threads.with_active(-1)),
            lambda: store(pieces, group_slot.plus(threads.id & size - 1, words)),
        )
    else:
        reduce_and_store(threads)
