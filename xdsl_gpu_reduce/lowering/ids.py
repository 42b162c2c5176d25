"""Expands the subgroup ids and sizes, which MLIR 22 cannot take to both vendors."""

from xdsl.ir import Operation

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.program import Program, Rewrite

SUBGROUP_IDS = ("gpu.subgroup_id", "gpu.num_subgroups", "gpu.subgroup_size")


def prepare_ids(program: Program) -> Rewrite:
    ops = program.matched(Operation)
    for op in ops:
        threads = program.threads(op)
        is_settled = threads.is_one_subgroup and op.name != "gpu.subgroup_size"
        if threads.target.subgroup_size is None and not is_settled:
            raise Refusal("depends on the subgroup size; pass subgroup-size or chip", op)
    program.note_convergence()

    def rewrite() -> None:
        for op in ops:
            threads = program.threads(op)
            emit, lanes = threads.emit, threads.target.lanes
            with emit.before(op):
                match op.name:
                    case "gpu.subgroup_id":
                        number = threads.group_id(lanes)
                    case "gpu.num_subgroups":
                        number = threads.group_count(lanes)
                    case _:
                        number = Int.of(emit, lanes)
                result = number.index()
            emit.replace(op, [result])

    return rewrite
