"""Moves an `all_reduce` out of a divergent `scf.if`, to where all threads pass.

    scf.if %c {                     %x = scf.if %c { %x = ... }
      %x = ...                      %padded = arith.select %c, %x, <identity>
      %r = all_reduce %x     ->     %r = all_reduce %padded uniform
      use %r                        scf.if %c { use %r }
    }

Side effects keep their order. A loop or a branch around the reduction that all threads would
take alike moves out with it, and the condition moves in.
"""

from collections.abc import Sequence

from xdsl.dialects import scf, ub
from xdsl.dialects.builtin import IndexType, MemRefType, i1
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from xdsl_gpu_reduce.analysis.convergence import Reach
from xdsl_gpu_reduce.analysis.uniformity import (
    Uniformity,
    UniformityAnalysis,
    control_operands,
)
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.ir.ops import Is, constant_int, is_speculatable, op_is
from xdsl_gpu_reduce.ir.structure import block_of, owner_of, terminator_of
from xdsl_gpu_reduce.ir.types import element_type
from xdsl_gpu_reduce.lowering.emit.emitter import Emitter, Values
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.plan.encoding import is_supported
from xdsl_gpu_reduce.lowering.prepare.padding import pad


def hoist(
    emit: Emitter, uniformity: UniformityAnalysis, reaches: dict[gpu.AllReduceOp, Reach]
) -> None:
    """`reaches` has the divergent reductions of one function."""
    carriers: dict[Operation, Operation] = {}
    for reduction, reach in reaches.items():
        for cause in reach.causes:
            if not isinstance(cause, scf.IfOp):
                raise Refusal(
                    f"is under the '{cause.name}' at {place(cause)}, which threads of a block may "
                    "take differently, so no barrier can go there; move it out, guard it with "
                    "scf.if instead, or mark it `uniform` if all threads reach it",
                    reduction,
                )
        op: Operation = reduction
        while op is not reach.causes[-1]:
            carriers[op] = reduction
            op = owner_of(block_of(op))
    hoister = _Hoister(emit, uniformity, carriers)
    for root in dict.fromkeys(reach.causes[-1] for reach in reaches.values()):
        if root not in carriers and isinstance(root, scf.IfOp):
            hoister.flatten(root, emit.constant(1, i1))


class _Hoister:
    def __init__(
        self, emit: Emitter, uniformity: UniformityAnalysis, carriers: dict[Operation, Operation]
    ) -> None:
        """`carriers` has each op that is or holds a reduction to move, and that reduction."""
        self._emit, self._uniformity, self._carriers = emit, uniformity, carriers
        self._guarded: set[SSAValue] = set()
        """Values that mean nothing in the threads that skip them."""

    def flatten(self, branch: scf.IfOp, active: SSAValue) -> None:
        emit = self._emit
        never, always = emit.constant(0, i1), emit.constant(1, i1)
        arms: list[Values] = []
        for region in branch.regions:
            if not region.blocks:
                continue
            with emit.before(branch):
                taken = branch.cond
                if region is branch.false_region:
                    taken = (Int(emit, taken) ^ 1).value
                if active is not always:  # `and` would pass on poison from an inactive thread.
                    taken = emit.select(active, taken, never)
            self._predicate(region.block, taken)
            *body, end = region.block.ops
            arms.append(tuple(end.operands))
            block_of(branch).insert_ops_before([region.block.detach_op(op) for op in body], branch)
        with emit.before(branch):
            results = [emit.select(branch.cond, *pair) for pair in zip(*arms, strict=True)]
        self._guarded.update(results)
        emit.replace(branch, results)

    def _predicate(self, block: Block, active: SSAValue) -> None:
        """Rewrites `block` for all threads to run, with effects in the `active` ones alone."""
        run: list[Operation] = []
        for op in list(block.ops)[:-1]:
            if op in self._carriers:
                self._guard(run, active, op)
                run = []
                self._open(op, active)
            elif self._needs_no_guard(op):
                if run:
                    block.insert_op_before(block.detach_op(op), run[0])
            elif is_speculatable(op) and isinstance(op.results[0].type, MemRefType):
                self._guard(run, active, op)  # A view is harmless, and has no stand-in.
                run = []
                self._guarded.update(op.results)
            else:
                run.append(op)
                self._guarded.update(op.results)
        self._guard(run, active, terminator_of(block))

    def _needs_no_guard(self, op: Operation) -> bool:
        is_harmless = is_speculatable(op) or (op.name == "memref.alloca" and not op.operands)
        return is_harmless and self._guarded.isdisjoint(op.operands)

    def _guard(self, run: Sequence[Operation], active: SSAValue, before: Operation) -> None:
        if not run:
            return
        emit, body = self._emit, Block([block_of(op).detach_op(op) for op in run])
        outside = [
            (result, use)
            for op in run
            for result in op.results
            for use in result.uses
            if not body.is_ancestor(use.operation)
        ]
        escaping = list(dict.fromkeys(result for result, _ in outside))
        body.add_op(scf.YieldOp(*escaping))
        with emit.at(InsertPoint.before(before), run[0]):
            skipped, types = emit.region(lambda: [self._stand_in(v.type) for v in escaping])
            results = emit.insert(scf.IfOp(active, types, [body], skipped if types else None))
        self._guarded.update(results)
        renamed = dict(zip(escaping, results, strict=True))
        for result, use in outside:
            renamed[result].name_hint = result.name_hint
            use.operation.operands[use.index] = renamed[result]

    def _stand_in(self, type: Attribute) -> SSAValue:
        if is_supported(type) or isinstance(element_type(type), IndexType):
            return self._emit.constant(0, type)
        return self._emit.insert(ub.PoisonOp(type))[0]

    def _open(self, op: Operation, active: SSAValue) -> None:
        if isinstance(op, gpu.AllReduceOp):
            self._guarded.update(pad(self._emit, op, active))
            return
        is_uniform = self._uniformity.control(op) is Uniformity.BLOCK
        can_stay = is_uniform and self._guarded.isdisjoint(control_operands(op))
        if isinstance(op, scf.IfOp) and not can_stay:
            self.flatten(op, active)
            return
        is_simple = all(len(region.blocks) <= 1 for region in op.regions)
        if not (can_stay and is_simple and op_is(op, Is.SELECTION | Is.COUNTED_LOOP)):
            what = f"'{op.name}'" if is_simple else "region or callee of several blocks"
            hint = "compute its bounds before the scf.if, or " * op_is(op, Is.COUNTED_LOOP)
            raise Refusal(
                f"is in the {what} at {place(op)}, under a divergent scf.if, and the threads that "
                f"skip it cannot follow it to a barrier; {hint}move the scf.if inside",
                self._carriers[op],
            )
        if isinstance(op, scf.ForOp) and (constant_int(op.step) or 0) <= 0:
            self._skip_if_endless(op)
        self._guarded.update(op.results)
        for block in (block for region in op.regions for block in region.blocks):
            self._guarded.update(block.args[1:])  # All but a loop's counter.
            self._predicate(block, active)

    def _skip_if_endless(self, loop: scf.ForOp) -> None:
        """The step need only be positive if some thread would have come here."""
        emit, step = self._emit, Int(self._emit, loop.step)
        with emit.before(loop):
            loop.operands[1] = emit.select(step.compare("sgt", 0), loop.ub, loop.lb)
            loop.operands[2] = step.apply("maxsi", 1).value
