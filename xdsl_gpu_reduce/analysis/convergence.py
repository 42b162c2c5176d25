"""Which threads reach an op together, across control flow and calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.analysis.uniformity import Uniformity, UniformityAnalysis
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.ops import Is, op_is
from xdsl_gpu_reduce.ir.structure import block_of, function_of, is_kernel, owner_of

_Arguments = tuple[Uniformity, ...]


@dataclass(frozen=True)
class Reach:
    """Why some threads may miss an op. With no causes, all reach it."""

    causes: tuple[Operation, ...] = ()
    """Structured ops and branches within the op's function, innermost first."""
    by_callers: bool = False
    """Its function may be called by only some threads."""

    @property
    def converges(self) -> bool:
        return not self.causes and not self.by_callers


class Convergence:
    """Answers on demand, so a kernel whose ops say `uniform` costs nothing to analyse."""

    def __init__(self, graph: CallGraph, lanes: Callable[[Operation], int]) -> None:
        """`lanes` gives the largest subgroup size that a function may run with."""
        self._graph, self._lanes = graph, lanes
        self._contexts: dict[tuple[Operation, _Arguments], UniformityAnalysis | None] = {}
        self._arguments: dict[Operation, _Arguments] = {}
        self._entries: dict[tuple[Operation, Uniformity], bool] = {}
        self._promises: dict[Block, Uniformity] = {}

    def uniformity(self, function: Operation) -> UniformityAnalysis:
        """What holds in `function` for all of its callers."""
        found = self._in_context(function, self._arguments_of(function))
        assert found is not None
        return found

    def reach(self, op: Operation, tolerated: Uniformity) -> Reach:
        """`tolerated` is `BLOCK` to ask about all threads, and `SUBGROUP` about its lanes."""
        function = function_of(op)
        causes: list[Operation] = []
        while self._promise(block := block_of(op)) > tolerated:
            op = owner_of(block)
            if block.prev_block is not None:
                branches = self.uniformity(function).branches.get(block, {})
                causes += (branch for level, branch in branches.items() if level > tolerated)
            if op_is(op, Is.FUNCTION):
                return Reach(tuple(causes), not self._enters_together(function, tolerated))
            if self.uniformity(function).control(op) > tolerated:
                causes.append(op)
        return Reach(tuple(causes))

    def _promise(self, block: Block) -> Uniformity:
        """What the ops in `block` promise about who runs it, and so about each other."""
        if block not in self._promises:
            self._promises[block] = min(map(_promise, block.ops), default=Uniformity.DIVERGENT)
        return self._promises[block]

    def _enters_together(self, function: Operation, tolerated: Uniformity) -> bool:
        key = (function, tolerated)
        if key not in self._entries:
            self._entries[key] = False  # What a recursive call sees.
            calls = self._graph.calls(function)
            self._entries[key] = is_kernel(function) or (
                bool(calls) and all(self.reach(call, tolerated).converges for call in calls)
            )
        return self._entries[key]

    def _arguments_of(self, function: Operation) -> _Arguments:
        if is_kernel(function):
            return ()
        if function not in self._arguments:
            count = len(function.regions[0].blocks[0].args)
            self._arguments[function] = (Uniformity.DIVERGENT,) * count  # If callers are not known.
            if calls := self._graph.calls(function):
                passed = [map(self.uniformity(function_of(c)).of, c.operands) for c in calls]
                self._arguments[function] = tuple(map(max, zip(*passed, strict=True)))
        return self._arguments[function]

    def _in_context(self, function: Operation, arguments: _Arguments) -> UniformityAnalysis | None:
        """None while `function` is being analysed, that is, for a recursive call."""
        key = (function, arguments)
        if key not in self._contexts:
            self._contexts[key] = None
            shape, lanes = self._graph.shape(function), self._lanes(function)
            self._contexts[key] = UniformityAnalysis(
                function, arguments, shape, lanes, self._call_results
            )
        return self._contexts[key]

    def _call_results(self, call: Operation, arguments: _Arguments) -> Sequence[Uniformity]:
        callee = self._graph.callee(call)
        if callee and callee.regions[0].blocks and (found := self._in_context(callee, arguments)):
            return found.returned
        return [Uniformity.DIVERGENT] * len(call.results)


def _promise(op: Operation) -> Uniformity:
    if op_is(op, Is.BARRIER):
        return Uniformity.BLOCK
    if isinstance(op, gpu.AllReduceOp) and op.uniform:
        return Uniformity.BLOCK
    if isinstance(op, gpu.SubgroupReduceOp) and op.uniform:
        return Uniformity.SUBGROUP
    return Uniformity.DIVERGENT
