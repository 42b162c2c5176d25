"""The rewrite patterns that the passes are made of.

Reductions share analyses, barriers and buffers. So on the first op that it matches, a lowering
pattern rewrites every op that it would match in the module, or refuses and changes nothing.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.lowering.all_reduce import prepare_all_reduces
from xdsl_gpu_reduce.lowering.break_down import BreakDownSubgroupReduce, ScalarizeSubgroupReduce
from xdsl_gpu_reduce.lowering.checks import check_body, check_reduction
from xdsl_gpu_reduce.lowering.combiner import kind_of
from xdsl_gpu_reduce.lowering.encoding import encodings
from xdsl_gpu_reduce.lowering.ids import SUBGROUP_IDS, prepare_ids
from xdsl_gpu_reduce.lowering.program import Options, Program, Rewrite
from xdsl_gpu_reduce.lowering.redux import redux
from xdsl_gpu_reduce.lowering.subgroup_reduce import prepare_subgroup_reduces
from xdsl_gpu_reduce.overlay import adopted
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Feature

__all__ = [
    "AllReduceToSubgroupReduce",
    "BreakDownSubgroupReduce",
    "LowerAllReduce",
    "LowerSubgroupIds",
    "LowerSubgroupReduce",
    "ScalarizeSubgroupReduce",
    "SubgroupReduceToDpp",
    "SubgroupReduceToRedux",
    "SubgroupReduceToShuffles",
]


@dataclass(frozen=True)
class LoweringPattern(Options, RewritePattern):
    @abstractmethod
    def matches(self, op: Operation) -> bool: ...

    @abstractmethod
    def _prepare(self, program: Program) -> Rewrite: ...

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if self.matches(op):
            root = op
            while (parent := root.parent_op()) is not None:
                root = parent
            self.rewrite_all(root, rewriter)

    def rewrite_all(self, root: Operation, rewriter: PatternRewriter | None = None) -> None:
        """Rewrites what it matches under `root`, without a walker."""
        if (first := next(filter(self.matches, root.walk()), None)) is None:
            return
        with adopted(root):
            program = Program(root, self, self.matches, rewriter or PatternRewriter(first))
            try:
                for op in root.walk():
                    if isinstance(op, gpu.AllReduceOp):
                        check_body(op, program.graph)
                reductions = program.matched(gpu.ReduceOp)
                for op in reductions:
                    check_reduction(op)
                if not all(program.reach(op).converges for op in reductions):
                    self._rehearse(root, first)
            except RecursionError:
                cause = "is among calls or branches nested too deeply to analyse; mark it `uniform`"
                raise Refusal(cause, first) from None
            self._prepare(program)()
            program.finish()

    def _rehearse(self, root: Operation, first: Operation) -> None:
        """Divergent code can be refused halfway, so a copy goes first."""
        copy = root.clone()
        originals: dict[Operation | None, Operation] = dict(
            zip(copy.walk(), root.walk(), strict=True)
        )
        try:
            self._prepare(Program(copy, self, self.matches, PatternRewriter(first)))
        except Refusal as refusal:
            refusal.op = originals.get(refusal.op)
            raise


class LowerAllReduce(LoweringPattern):
    """`gpu.all_reduce` to lane exchanges, a workgroup buffer and a barrier."""

    delegates: ClassVar[bool] = False

    def matches(self, op: Operation) -> bool:
        return op.name == "gpu.all_reduce"

    def _prepare(self, program: Program) -> Rewrite:
        return prepare_all_reduces(program, self.delegates)


class AllReduceToSubgroupReduce(LowerAllReduce):
    """The same with `gpu.subgroup_reduce` for the exchanges. That has no body: bodies get moves."""

    delegates = True


class LowerSubgroupReduce(LoweringPattern):
    """`gpu.subgroup_reduce` to the best that the chip has."""

    def matches(self, op: Operation) -> bool:
        return op.name == "gpu.subgroup_reduce"

    def _prepare(self, program: Program) -> Rewrite:
        return prepare_subgroup_reduces(program)


class SubgroupReduceToRedux(LowerSubgroupReduce):
    """Only the ops that `redux.sync` can do."""

    def matches(self, op: Operation) -> bool:
        if not isinstance(op, gpu.SubgroupReduceOp) or op.size not in (None, 32):
            return False
        chip = self.target(op).chip
        if not chip.has(Feature.REDUX):
            return False
        check_reduction(op)
        forms = encodings(kind_of(op), op.results[0].type)
        return any(form.kind and redux(chip, form.kind, form.type) for form in forms)


class SubgroupReduceToDpp(LowerSubgroupReduce):
    """Only on chips that have DPP."""

    def matches(self, op: Operation) -> bool:
        return super().matches(op) and self.target(op).chip.has(Feature.ROW_DPP)


class SubgroupReduceToShuffles(LowerSubgroupReduce):
    """Any op, with neither redux nor DPP nor the permlanes."""

    def target(self, op: Operation) -> Target:
        target = super().target(op)
        features = target.chip.features & (Feature.BPERMUTE | Feature.WAVE_BPERMUTE)
        return replace(target, chip=replace(target.chip, features=features))


class LowerSubgroupIds(LoweringPattern):
    """`gpu.subgroup_id`, `gpu.num_subgroups` and `gpu.subgroup_size` to arithmetic on ids."""

    def matches(self, op: Operation) -> bool:
        return op.name in SUBGROUP_IDS

    def _prepare(self, program: Program) -> Rewrite:
        return prepare_ids(program)
