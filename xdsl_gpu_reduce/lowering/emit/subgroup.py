"""Reductions within a subgroup. Every active lane gets its cluster's result."""

from xdsl_gpu_reduce.lowering.emit.backend import Backend
from xdsl_gpu_reduce.lowering.emit.bundles import Bundle, Results
from xdsl_gpu_reduce.lowering.emit.butterfly import run_schedule
from xdsl_gpu_reduce.lowering.emit.emitter import Values
from xdsl_gpu_reduce.lowering.emit.masked import reduce_masked
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.schedule import Schedule
from xdsl_gpu_reduce.lowering.plan.subgroup import SubgroupPlan


def reduce_lanes(backend: Backend, threads: Threads, each: Bundle[SubgroupPlan]) -> Results:
    emit, plan, group = threads.emit, each.plan, each.plan.group
    if not group.bits:
        return {op: op.operands[0] for op in each.ops}
    pieces = each.encode(emit)

    def run(lanes: Threads, schedule: Schedule | None) -> Values:
        if schedule is None:
            return reduce_masked(backend, lanes, group.bits, each.combine, pieces)
        held, remaining = dict(enumerate(pieces)), lambda: backend.remaining(lanes)
        held = run_schedule(backend, lanes, schedule, each.combine, held, len(held), remaining)
        return list(held.values())

    if not plan.tests_lanes:
        return each.decode(emit, run(threads, plan.schedule))
    results = emit.branch(
        backend.is_whole(threads, group.lanes),
        lambda: run(threads.with_active((1 << group.lanes) - 1), plan.schedule),
        lambda: run(threads, plan.fallback),
    )
    return each.decode(emit, results)
