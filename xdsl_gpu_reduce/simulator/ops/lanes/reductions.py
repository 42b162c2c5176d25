"""The unlowered reductions: the meaning that a lowering has to keep.

A reduction covers the threads of its group that exist and reach it, and combines them in linear
thread order: neighbours first, then neighbouring pairs, and so on.
"""

import numpy as np
from xdsl.ir import Operation

from xdsl_gpu_reduce.simulator.execution.decoder import Call, Decoder, RunOp, handles
from xdsl_gpu_reduce.simulator.machine.state import Machine
from xdsl_gpu_reduce.simulator.machine.trace import LaneExchange
from xdsl_gpu_reduce.simulator.ops.elementwise import lift
from xdsl_gpu_reduce.simulator.ops.threads import require_all
from xdsl_gpu_reduce.simulator.values.arithmetic import arith_name, binary
from xdsl_gpu_reduce.simulator.values.attributes import data, flag, keyword, number
from xdsl_gpu_reduce.simulator.values.elements import Array, Unsupported, element_of, length_of
from xdsl_gpu_reduce.simulator.values.tracking import Reduction
from xdsl_gpu_reduce.simulator.values.value import Value, choose, take_threads


def fold_groups(
    m: Machine, op: Operation, instruction: str, value: Value, group: Array, combine: Call
) -> Value:
    """Gives each active thread the fold over the active threads with the same `group` number."""
    entered, trace, position = m.active, m.trace, m.thread
    group = np.where(entered, group, -1)
    order = group.argsort(axis=1, kind="stable")
    sorted_group = take_threads(group, order)
    starts = np.diff(sorted_group, axis=1, prepend=-2) != 0
    start = np.maximum.accumulate(np.where(starts, position, 0), axis=1)
    rank = np.where(sorted_group >= 0, position - start, -1)
    partial = value.of_threads(order)
    m.trace = None
    for step in range(int(rank.max()).bit_length()):
        distance = 1 << step
        partner = np.minimum(position + distance, m.lane_count - 1)
        m.active = (rank % (2 * distance) == 0) & (take_threads(rank, partner) == rank + distance)
        right = partial.of_threads(partner)
        partial = choose(m.active, combine(m, partial, right), partial)
    m.active, m.trace = entered, trace
    for races in m.races:
        races.exchange(entered)
    leader = take_threads(start, order.argsort(axis=1))
    if trace is not None:
        trace.append(
            LaneExchange(op, instruction, entered, value, take_threads(order, leader), True)
        )
    return partial.of_threads(leader)


def decode_combiner(op: Operation, decoder: Decoder) -> Call:
    element = element_of(op.results[0].type)
    if data(op, "op") is not None:
        return lift(op, binary(arith_name(keyword(op, "op"), element), element))
    body = decoder.region(op.regions[0])
    return lambda m, *operands: body(m, operands)[0]


@handles("gpu.all_reduce", "gpu.subgroup_reduce")
def _reduce(op: Operation, decoder: Decoder) -> RunOp:
    decoder.device()
    length_of(op.results[0].type)
    combine, whole_block = decode_combiner(op, decoder), op.name == "gpu.all_reduce"
    size = number(op, "cluster_size", decoder.subgroup_size)
    stride, promised = number(op, "cluster_stride", 1), flag(op, "uniform")
    if size * stride > decoder.subgroup_size:
        raise Unsupported(
            f"has clusters of {size} lanes, {stride} apart, which do not fit in the "
            f"subgroup size of {decoder.subgroup_size}"
        )

    def run(m: Machine, value: Value) -> Value:
        if promised:
            scope = m.lane_count if whole_block else m.subgroup_size
            require_all(m, op, scope, "says `uniform`, but is not reached by")
        group = m.thread & (0 if whole_block else ~((size - 1) * stride))
        if not m.tracker:
            return fold_groups(m, op, op.name, value, group, combine)
        dependences = m.tracker.dependences
        result = fold_groups(m, op, op.name, value, group, combine)
        m.tracker.dependences = dependences
        m.tracker.reductions.append(Reduction(op, value, result, np.where(m.active, group, -1)))
        return result

    return run
