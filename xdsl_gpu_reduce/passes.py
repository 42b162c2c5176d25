"""The passes: options, and the patterns that they select."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriteWalker

from xdsl_gpu_reduce import patterns
from xdsl_gpu_reduce.lowering.program import Options
from xdsl_gpu_reduce.overlay.process import collector_paused
from xdsl_gpu_reduce.overlay.rollback import restored_on_error


@dataclass(frozen=True)
class _LoweringPass(Options, ModulePass):
    def _run(self, pattern: type[patterns.LoweringPattern], module: ModuleOp) -> None:
        # A walker would attach the whole module to every refusal.
        options = self.chip, self.subgroup_size, self.assume_full_subgroups
        pattern(*options, tune=self.tune).rewrite_all(module)


@dataclass(frozen=True)
class LowerGpuAllReducePass(_LoweringPass):
    """Replaces each `gpu.all_reduce` with lane exchanges, a workgroup buffer and a barrier."""

    name = "lower-gpu-all-reduce"

    to_subgroup: bool = False
    """Stop at `gpu.subgroup_reduce`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        stops = self.to_subgroup
        self._run(patterns.AllReduceToSubgroupReduce if stops else patterns.LowerAllReduce, op)


@dataclass(frozen=True)
class LowerGpuSubgroupReducePass(_LoweringPass):
    """Replaces each `gpu.subgroup_reduce` with shuffles, DPP or redux."""

    name = "lower-gpu-subgroup-reduce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self._run(patterns.LowerSubgroupReduce, op)


@dataclass(frozen=True)
class LowerGpuSubgroupIdsPass(_LoweringPass):
    """Expands `gpu.subgroup_id`, `gpu.num_subgroups` and `gpu.subgroup_size`."""

    name = "lower-gpu-subgroup-ids"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self._run(patterns.LowerSubgroupIds, op)


@dataclass(frozen=True)
class BreakDownGpuSubgroupReducePass(ModulePass):
    """Splits vector reductions into pieces, and makes scalars of one-element vectors."""

    name = "break-down-gpu-subgroup-reduce"

    max_bitwidth: int = 32

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        splits = patterns.BreakDownSubgroupReduce(self.max_bitwidth)
        scalarizes = patterns.ScalarizeSubgroupReduce()
        applier = GreedyRewritePatternApplier([splits, scalarizes], dce_enabled=False)
        PatternRewriteWalker(applier, apply_recursively=False).rewrite_module(op)


def lower(
    module: ModuleOp,
    chip: str | None = None,
    subgroup_size: int | None = None,
    assume_full_subgroups: bool = False,
    tune: str | None = None,
) -> None:
    """The three `lower-` passes in turn. If one refuses, the module is left as it was."""
    with collector_paused(), restored_on_error(module):
        for lowering in (
            LowerGpuAllReducePass,
            LowerGpuSubgroupReducePass,
            LowerGpuSubgroupIdsPass,
        ):
            lowering(chip, subgroup_size, assume_full_subgroups, tune=tune).apply(Context(), module)
