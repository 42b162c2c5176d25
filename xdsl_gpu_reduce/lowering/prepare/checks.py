"""The reductions that no preparation can make fit for lowering."""

from collections.abc import Iterable

from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Operation

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.ir.ops import Is, ends_thread, is_known, op_is
from xdsl_gpu_reduce.ir.structure import function_of, is_kernel, ops_in
from xdsl_gpu_reduce.ir.types import element_type, word_count
from xdsl_gpu_reduce.lowering.grouping import grouped
from xdsl_gpu_reduce.lowering.plan.encoding import is_supported
from xdsl_gpu_reduce.lowering.program import Program

MAX_WORDS = 2048


def check_reduction(op: gpu.ReduceOp) -> None:
    type = op.results[0].type
    if op.kind in ("min", "max"):
        is_integer = isinstance(element_type(type), IntegerType)
        unsaid = "signedness" if is_integer else "what a NaN does"
        choices = [f"{op.kind}{end}" for end in (("si", "ui") if is_integer else ("numf", "imumf"))]
        raise Refusal(
            f"has the old kind `{op.kind}`, which does not say {unsaid}; "
            f"use `{choices[0]}` or `{choices[1]}`",
            op,
        )
    for type in op.result_types:
        if not is_supported(type):
            raise Refusal(
                f"cannot be lowered for {type}; use signless integers, f16, bf16, f32 or f64", op
            )
    if sum(map(word_count, op.result_types)) > MAX_WORDS:
        types = ", ".join(map(str, op.result_types))
        raise Refusal(f"reduces {types}, past the limit of {32 * MAX_WORDS} bits; split it", op)


def check_body(op: gpu.ReduceOp, graph: CallGraph) -> None:
    """Which threads run a body together depends on the plan, so it may not involve others."""
    pending, seen = list(op.regions), set[Operation]()
    while pending:
        for inner in pending.pop().walk():
            if op_is(inner, Is.CROSS_LANE) or not is_known(inner):
                why = "" if is_known(inner) else ", and is not known to involve no other thread"
                raise Refusal(f"is in the body of a {op.name}{why}; move it out", inner)
            if (callee := graph.callee(inner)) and callee not in seen:
                seen.add(callee)
                pending += callee.regions


def check_exits(program: Program, tops: Iterable[Operation]) -> None:
    """A thread that has ended itself can neither be taken along nor be left out of a mask."""
    exits = [op for top in tops for op in ops_in(top) if ends_thread(op)]
    reductions = program.matched(gpu.ReduceOp) if exits else ()
    by_function = grouped((op for op in reductions if not op.uniform), function_of)
    for end in exits:
        functions = program.graph.connected(function_of(end))
        for op in (op for function in functions for op in by_function.get(function, ())):
            is_whole = program.convergence.reach(end, program.tolerated(op)).converges
            if not (is_whole or _surely_precedes(op, end)):
                raise Refusal(
                    f"may miss the threads that end at the '{end.name}' at {place(end)}; return "
                    "from the kernel there, or mark the op `uniform` if all threads reach it",
                    op,
                )


def _surely_precedes(op: Operation, later: Operation) -> bool:
    kernel = function_of(op)
    entry = kernel.regions[0].blocks[0]
    first, second = entry.find_ancestor_op_in_block(op), entry.find_ancestor_op_in_block(later)
    if first is None or not is_kernel(kernel) or function_of(later) is not kernel:
        return False
    return second is None or first.is_before_in_block(second)
