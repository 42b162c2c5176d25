"""Plans a reduction or a scan that stays within a subgroup."""

from dataclasses import dataclass
from functools import cache

from xdsl_gpu_reduce.analysis.audience import Audience
from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.bits import next_power_of_two
from xdsl_gpu_reduce.lowering.plan.costs import Hardware
from xdsl_gpu_reduce.lowering.plan.cycles import TYPICAL_BLOCK, Cycles
from xdsl_gpu_reduce.lowering.plan.scan import LaneScan, lane_scans
from xdsl_gpu_reduce.lowering.plan.schedule import Goal, Group, Schedule, schedules
from xdsl_gpu_reduce.lowering.plan.work import Work


@dataclass(frozen=True)
class SubgroupPlan:
    """Where a schedule is None, the lanes find their partners in the active mask."""

    group: Group
    cycles: Cycles
    schedule: Schedule | LaneScan | None
    tests_lanes: bool = False
    """`schedule` needs all lanes. A test at run time sends other subgroups to `fallback`."""
    fallback: Schedule | LaneScan | None = None


def cluster_in(shape: BlockShape, lanes: int, bits: int) -> Group:
    """The lanes that differ in `bits` and can exist in a block of that shape."""
    lanes = min(lanes, next_power_of_two(shape.size or lanes))
    return Group(bits & lanes - 1, shape.whole_lanes(lanes), lanes)


def subgroup_count(hardware: Hardware, shape: BlockShape) -> int:
    return -(-(shape.size or TYPICAL_BLOCK) // hardware.target.lanes)


@cache
def plan_subgroup(
    hardware: Hardware,
    shape: BlockShape,
    group: Group,
    is_divergent: bool,
    work: Work,
    audience: Audience,
) -> SubgroupPlan:
    subgroups = subgroup_count(hardware, shape)
    goal = Goal.EVERY_VALUE if audience is Audience.ALL else Goal.FIRST_LANE

    def best(group: Group) -> Schedule | LaneScan | None:
        options: tuple[Schedule | LaneScan, ...] = (
            lane_scans(hardware, work, group.bits, group.lanes)
            if work.is_scan
            else schedules(hardware, work, group, goal, hardware.is_portable)
        )
        scores = [option.cycles.run_by(subgroups).score(hardware.tune) for option in options]
        return options[scores.index(min(scores))] if options else None

    def price(schedule: Schedule | LaneScan | None) -> Cycles:
        return schedule.cycles.run_by(subgroups) if schedule else Cycles()

    is_divergent = is_divergent and group.bits != 0  # A lane alone needs nobody.
    as_is = None if is_divergent else best(group)
    is_settled = shape.size or group.bits < group.whole or work.is_scan
    if not is_divergent and (is_settled or (hardware.defers and work.kind)):
        return SubgroupPlan(group, price(as_is), as_is)
    # Most subgroups arrive whole, and those should not pay for the ones that might not.
    whole = best(Group(group.bits, group.lanes, group.lanes))
    takes_any_lanes = whole is None or (is_divergent and whole.takes_any_lanes)
    return SubgroupPlan(group, price(whole), whole, not takes_any_lanes, as_is)
