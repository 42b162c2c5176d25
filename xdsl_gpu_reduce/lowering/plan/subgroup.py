"""Plans a reduction that stays within a subgroup."""

from dataclasses import dataclass

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.bits import next_power_of_two
from xdsl_gpu_reduce.lowering.plan.costs import Hardware, Work
from xdsl_gpu_reduce.lowering.plan.schedule import Goal, Group, Schedule, best_schedule


@dataclass(frozen=True)
class SubgroupPlan:
    """Where a schedule is None, the lanes find their partners in the active mask."""

    group: Group
    schedule: Schedule | None
    tests_lanes: bool = False
    """`schedule` needs all lanes. A test at run time sends other subgroups to `fallback`."""
    fallback: Schedule | None = None

    @property
    def cost(self) -> float:
        return self.schedule.cost if self.schedule else 0


def cluster_in(shape: BlockShape, lanes: int, bits: int) -> Group:
    """The lanes that differ in `bits` and can exist in a block of that shape."""
    lanes = min(lanes, next_power_of_two(shape.size or lanes))
    return Group(bits & lanes - 1, shape.whole_lanes(lanes), lanes)


def plan_subgroup(
    hardware: Hardware, shape: BlockShape, group: Group, is_divergent: bool, work: Work
) -> SubgroupPlan:
    as_is = None if is_divergent else best_schedule(hardware, work, group, Goal.EVERY_VALUE)
    if not is_divergent and (shape.size or group.bits < group.whole or hardware.defers):
        return SubgroupPlan(group, as_is)
    # Most subgroups arrive whole, and those should not pay for the ones that might not.
    filled = Group(group.bits, group.lanes, group.lanes)
    whole = best_schedule(hardware, work, filled, Goal.EVERY_VALUE)
    takes_any_lanes = whole is None or (is_divergent and whole.shortcut)
    return SubgroupPlan(group, whole, not takes_any_lanes, as_is)
