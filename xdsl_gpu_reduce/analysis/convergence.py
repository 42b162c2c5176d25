"""Which threads reach an op together, across control flow and calls."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from xdsl_gpu_reduce.analysis.call_graph import CallGraph
from xdsl_gpu_reduce.analysis.rules import Rules, Uniformity
from xdsl_gpu_reduce.analysis.uniformity import Dependences, Summary, UniformityAnalysis
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.cfg import postorder
from xdsl_gpu_reduce.ir.ops import Is, op_is
from xdsl_gpu_reduce.ir.structure import block_of, function_of, is_kernel, owner_of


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
    """Answers on demand, so a kernel whose ops say `uniform` costs nothing to analyse.

    Functions are taken in an order, not by recursion, since a chain of calls may be long. One
    that is missing when it is needed is part of a recursion, and nothing is assumed about it.
    """

    def __init__(self, graph: CallGraph, lanes: Callable[[Operation], int]) -> None:
        """`lanes` gives the largest subgroup size that a function may run with."""
        self._graph, self._lanes = graph, lanes
        self._dependences: dict[Operation, Dependences] = {}
        self._analyses: dict[Operation, UniformityAnalysis] = {}
        self._entries: dict[Uniformity, dict[Operation, bool]] = {u: {} for u in Uniformity}
        self._promises: dict[Block, Uniformity] = {}

    def uniformity(self, function: Operation) -> UniformityAnalysis:
        """What holds in `function` for all of its callers."""
        for each in self._graph.callers_first(function, self._analyses):
            dependences = self._dependences_of(each)
            self._analyses[each] = UniformityAnalysis(dependences, self._arguments(each))
        return self._analyses[function]

    def reach(self, op: Operation, tolerated: Uniformity) -> Reach:
        """`tolerated` is `BLOCK` to ask about all threads, and `SUBGROUP` about its lanes."""
        causes, is_promised = self._within_function(op, tolerated)
        is_entered = is_promised or self._enters_together(function_of(op), tolerated)
        return Reach(causes, not is_entered)

    def _within_function(
        self, op: Operation, tolerated: Uniformity
    ) -> tuple[tuple[Operation, ...], bool]:
        """The causes, and whether a promise ends the search before the function's entry."""
        function = function_of(op)
        causes: list[Operation] = []
        while self._promise(block := block_of(op)) > tolerated:
            op = owner_of(block)
            if block.prev_block is not None:
                branch = self.uniformity(function).divergent_branch(block, tolerated)
                causes += [branch] if branch else []
            if op is function:
                return tuple(causes), False
            if self.uniformity(function).control(op) > tolerated:
                causes.append(op)
        return tuple(causes), True

    def _promise(self, block: Block) -> Uniformity:
        """What the ops in `block` promise about who runs it, and so about each other."""
        if block not in self._promises:
            self._promises[block] = min(map(_promise, block.ops), default=Uniformity.DIVERGENT)
        return self._promises[block]

    def _enters_together(self, function: Operation, tolerated: Uniformity) -> bool:
        known = self._entries[tolerated]

        def converges(call: Operation) -> bool:
            causes, is_promised = self._within_function(call, tolerated)
            return not causes and (is_promised or known.get(function_of(call), False))

        for each in self._graph.callers_first(function, known):
            calls = self._graph.calls(each)
            known[each] = is_kernel(each) or (bool(calls) and all(map(converges, calls)))
        return known[function]

    def _arguments(self, function: Operation) -> list[Uniformity]:
        if is_kernel(function):
            return []
        calls = self._graph.calls(function)
        callers = [self._analyses.get(function_of(call)) for call in calls]
        if not calls or None in callers:
            return [Uniformity.DIVERGENT] * len(function.regions[0].blocks[0].args)
        passed = (map(c.of, call.operands) for c, call in zip(callers, calls, strict=True) if c)
        return list(map(max, zip(*passed, strict=True)))

    def _dependences_of(self, function: Operation) -> Dependences:
        def unseen_callees(caller: Operation) -> Iterator[Operation]:
            callees = map(self._graph.callee, (op for op in caller.walk() if op.results))
            return (callee for callee in callees if callee and callee not in self._dependences)

        if function not in self._dependences:
            for each in postorder(function, unseen_callees):
                rules = Rules(self._graph.shape(each), self._lanes(each))
                self._dependences[each] = Dependences(each, rules, self._summary)
        return self._dependences[function]

    def _summary(self, call: Operation) -> Summary | None:
        callee = self._graph.callee(call)
        return self._dependences[callee].summary if callee and callee in self._dependences else None


def _promise(op: Operation) -> Uniformity:
    if op_is(op, Is.PROMISE):
        return Uniformity.BLOCK
    if isinstance(op, gpu.ReduceOp) and op.uniform:
        return Uniformity.BLOCK if op.is_workgroup else Uniformity.SUBGROUP
    return Uniformity.DIVERGENT
