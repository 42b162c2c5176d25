"""The back end of `to-subgroup`: a chip's own, but lanes combine by `gpu.subgroup_reduce`."""

from functools import cache

from xdsl.ir import SSAValue

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.lowering.emit.backend import Backend, Reduce
from xdsl_gpu_reduce.lowering.emit.threads import Threads
from xdsl_gpu_reduce.lowering.plan.routes import Price, Shortcut
from xdsl_gpu_reduce.lowering.plan.work import Work


class _SubgroupOps(Backend):
    defers = True

    def shortcut(self, work: Work, bits: int, lanes: int) -> Shortcut | None:
        if work.kind is None or work.tie_break or work.is_scan or not bits:
            return None
        kind = gpu.ReductionKind(work.kind.spelling)
        size = None if bits + 1 == self.target.subgroup_size else bits + 1

        def reduce(threads: Threads, value: SSAValue) -> SSAValue:
            return threads.emit.insert(gpu.SubgroupReduceOp(value, kind, True, size=size))[0]

        return Reduce(Price(30 * bits.bit_count(), 2 * bits.bit_count(), bits.bit_count()), reduce)

    def barrier_reduction(self, work: Work) -> None:
        return None

    @property
    def smallest_group(self) -> int:
        return self.largest_group


@cache
def with_subgroup_ops(backend: Backend) -> Backend:
    mixed = type("SubgroupOpsBackend", (_SubgroupOps, type(backend)), {})
    return mixed(backend.target, backend.features, backend.tune)
