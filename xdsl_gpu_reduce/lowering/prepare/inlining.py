"""Inlines the calls that only some threads make, where a reduction has to see who they are."""

from collections.abc import Callable

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.analysis.uniformity import control_operands
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.ir.ops import Is, op_is
from xdsl_gpu_reduce.ir.structure import function_of
from xdsl_gpu_reduce.lowering.grouping import grouped
from xdsl_gpu_reduce.lowering.program import Program

MAX_INLINED_OPS = 200_000


def inline_divergent_calls(program: Program, wanted: Callable[[], list[gpu.ReduceOp]]) -> None:
    """Afterwards any branch that diverges before a `wanted` op is in the op's own function.

    A function that loses its last call is removed: there is no telling who would reach it.
    """
    budget = MAX_INLINED_OPS
    while stuck := grouped((op for op in wanted() if program.reach(op).by_callers), function_of):
        sites = {function: _divergent_calls(program, op) for function, (op, *_) in stuck.items()}
        callers = {function_of(call) for calls in sites.values() for call in calls}
        for function, calls in sites.items():
            if function in callers:
                continue  # Its body is about to change; the next round takes it.
            budget -= len(calls) * sum(1 for _ in function.walk())
            if budget < 0:
                raise Refusal(
                    f"needs more than {MAX_INLINED_OPS} ops inlined to show which threads reach "
                    "it; call its function from all threads",
                    stuck[function][0],
                )
            for call in calls:
                _check_affine_operands(function, call)
                emit = program.threads(call).emit
                with emit.before(call):
                    results = emit.inline(function.regions[0], call.operands, call.result_types)
                program.include(function_of(call))
                emit.replace(call, results)
            if len(calls) == len(program.graph.calls(function)):
                body = function.regions[0]
                for block in tuple(body.blocks):  # A walker may be in there, and would go on.
                    for op in reversed(tuple(block.ops)):
                        program.rewriter.erase(op, safe_erase=False)
                program.rewriter.erase(function)
        program.analyse()


def _divergent_calls(program: Program, op: gpu.ReduceOp) -> list[Operation]:
    function, tolerated = function_of(op), program.tolerated(op)
    calls = program.graph.calls(function)
    if not calls or _calls_itself(program.graph, function):
        cause = "is recursive" if calls else "has no caller here to show which threads run it"
        raise Refusal(
            f"is in a function that {cause}; mark the op `uniform` if all threads reach it", op
        )
    return [call for call in calls if not program.convergence.reach(call, tolerated).converges]


def _calls_itself(graph: CallGraph, function: Operation) -> bool:
    callers: set[Operation] = set()
    pending = [function]
    while pending:
        for caller in map(function_of, graph.calls(pending.pop())):
            if caller not in callers:
                callers.add(caller)
                pending.append(caller)
    return function in callers


def _check_affine_operands(function: Operation, call: Operation) -> None:
    """An affine op may use any value at the top of its function. A copy is no longer there."""

    def stays_valid(value: SSAValue) -> bool:
        owner = value.owner
        parent = owner.parent_op()
        if parent is not function and parent is not None and parent.name.endswith(".func"):
            return True
        if isinstance(owner, Operation):
            has_indices = all(isinstance(v.type, IndexType) for v in owner.operands)
            return op_is(owner, Is.PURE) and has_indices and all(map(stays_valid, owner.operands))
        if owner is function.regions[0].first_block:
            return stays_valid(call.operands[owner.args.index(value)])
        return parent is not function and function.is_ancestor(owner)  # A loop's counter.

    for op in function.walk():
        if op.name.startswith("affine.") and op.name != "affine.yield":
            indices = (v for v in control_operands(op) if isinstance(v.type, IndexType))
            if not all(map(stays_valid, indices)):
                raise Refusal(
                    f"would lose its symbols if inlined at {place(call)}, where only some threads "
                    "reach a reduction; lower it to scf or memref ops first",
                    op,
                )
