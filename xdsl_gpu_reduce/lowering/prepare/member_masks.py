"""Finds the member masks that must not be narrowed.

From sm_70 on, alike NVVM ops with one mask meet even if their lanes came by different paths.
Cutting each mask down to the lanes on its own path would part them.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.analysis.convergence import Convergence
from xdsl_gpu_reduce.analysis.rules import Uniformity
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.ir.ops import constant_int, member_mask_index
from xdsl_gpu_reduce.lowering.grouping import grouped


@dataclass(frozen=True)
class _Meeting:
    op: Operation
    instruction: Hashable
    """With its mask."""
    choices: set[Hashable]
    """Those that lead to the op, and that the lanes in its mask may make differently."""


def refuse_shared_masks(convergence: Convergence, ops: Iterable[Operation]) -> None:
    meetings = (_meeting(convergence, op) for op in ops)
    for alike in grouped(meetings, lambda each: each.instruction).values():
        for outer, inner in pairwise(sorted(alike, key=lambda each: len(each.choices))):
            if not outer.choices <= inner.choices:
                raise Refusal(
                    f"has the member mask of the one at {place(outer.op)}, on another path, and "
                    "threads now have to stay for a reduction; give each path its own mask",
                    inner.op,
                )


def _meeting(convergence: Convergence, op: Operation) -> _Meeting:
    mask, choices = op.operands[member_mask_index(op) or 0], set[Hashable]()
    for cause in convergence.reach(op, Uniformity.SUBGROUP).causes:
        if not isinstance(cause, scf.IfOp):
            choices.add(cause)
            continue
        is_taken = cause.true_region.is_ancestor(op)
        tested, constant = _tested(cause) or (None, None)
        if tested and (tested is mask or (is_taken and constant_int(mask) == constant)):
            mask = tested  # Lanes that meet have one mask, so they agree on a test of it.
        else:
            choices.add((cause.cond, is_taken))
    instruction = op.name, *sorted(op.properties.items()), constant_int(mask) or mask
    return _Meeting(op, instruction, choices)


def _tested(branch: scf.IfOp) -> tuple[SSAValue, int] | None:
    """The sides of `if value == constant`."""
    test = branch.cond.owner
    if isinstance(test, arith.CmpiOp) and (constant := constant_int(test.rhs)) is not None:
        is_equality = arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data] == "eq"
        return (test.lhs, constant) if is_equality else None
    return None
