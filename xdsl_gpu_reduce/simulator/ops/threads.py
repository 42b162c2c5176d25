"""Who a thread is, and where all threads of a block meet."""

from collections.abc import Callable

import numpy as np
from xdsl.ir import Operation

from xdsl_gpu_reduce.simulator.execution.decoder import Decoder, RunOp, handles
from xdsl_gpu_reduce.simulator.execution.kernels import block_id, thread_id
from xdsl_gpu_reduce.simulator.machine.faults import Problem, name_all
from xdsl_gpu_reduce.simulator.machine.state import Index, Machine
from xdsl_gpu_reduce.simulator.machine.trace import Barrier
from xdsl_gpu_reduce.simulator.values.attributes import keyword, number
from xdsl_gpu_reduce.simulator.values.elements import element_of
from xdsl_gpu_reduce.simulator.values.value import Value, from_integers
from xdsl_gpu_reduce.targets.chips import Vendor

_IDS: dict[str, Callable[[Machine, int], Index]] = {
    "gpu.thread_id": thread_id,
    "gpu.block_id": block_id,
    "gpu.global_id": lambda m, axis: block_id(m, axis) * m.block_shape[axis] + thread_id(m, axis),
    "gpu.lane_id": lambda m, _: m.lane,
    "gpu.subgroup_id": lambda m, _: m.thread // m.subgroup_size,
}
_SIZES: dict[str, Callable[[Machine, int], Index]] = {
    "gpu.block_dim": lambda m, axis: m.block_shape[axis],
    "gpu.grid_dim": lambda m, axis: m.grid[axis],
    "gpu.subgroup_size": lambda m, _: m.subgroup_size,
    "gpu.num_subgroups": lambda m, _: m.lane_count // m.subgroup_size,
}


@handles(*_IDS, *_SIZES)
def _id(op: Operation, decoder: Decoder) -> RunOp:
    decoder.device()
    read, axis = _IDS.get(op.name) or _SIZES[op.name], "xyz".find(keyword(op, "dimension"))
    element, bound = element_of(op.results[0].type), number(op, "upper_bound")

    def run(m: Machine) -> Value:
        result = read(m, axis)
        if bound:
            beyond = result >= bound + (op.name in _SIZES)
            m.forbid(Problem.LAUNCH, op, beyond, f"exceeds its upper_bound of {bound}")
        return from_integers(element, result)

    return run


def require_all(m: Machine, op: Operation, group_size: int, message: str) -> None:
    """In each run of `group_size` threads, all that exist must be active, or none."""
    if m.active is m.exists:
        return
    absent = (m.exists & ~m.active).reshape(len(m.active), -1, group_size)
    if at := m.first(absent.any(axis=2).repeat(group_size, axis=1)[:, :, None]):
        group = at[1] // group_size
        missing = np.flatnonzero(absent[at[0], group]) + group * group_size
        m.fail(Problem.DIVERGENCE, op, at, f"{message} {name_all('thread', missing.tolist())}")


def wait_for_all(m: Machine, op: Operation) -> None:
    require_all(m, op, m.lane_count, "is a barrier that is not reached by")
    m.barrier(orders_global=op.name != "amdgpu.lds_barrier")
    if m.trace is not None:
        m.trace.append(Barrier(op))


@handles("gpu.barrier", "amdgpu.lds_barrier", "rocdl.barrier", "nvvm.barrier0")
def _barrier(op: Operation, decoder: Decoder) -> RunOp:
    decoder.device()
    if op.name != "gpu.barrier":
        decoder.require(op, Vendor.NVIDIA if op.name.startswith("nvvm") else Vendor.AMD)
    return lambda m: wait_for_all(m, op)
