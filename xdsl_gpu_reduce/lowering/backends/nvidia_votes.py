"""The exact mask of the lanes that run a block of code, on NVIDIA.

`activemask` will not do: since sm_70, lanes that take one branch may arrive in separate groups.
So the lanes vote on each condition before they diverge, under the mask that brought them there:

    %mask = nvvm.vote.sync ballot %outer, %condition
    scf.if %condition { ... nvvm.redux.sync add %v, %mask ... }
"""

from collections.abc import Iterator
from functools import cache

from xdsl.dialects import cf, scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from xdsl_gpu_reduce.analysis.convergence import Convergence
from xdsl_gpu_reduce.analysis.uniformity import Uniformity
from xdsl_gpu_reduce.dialects import nvvm
from xdsl_gpu_reduce.errors import Refusal, place
from xdsl_gpu_reduce.ir import cfg
from xdsl_gpu_reduce.ir.structure import block_of, function_of, owner_of, terminator_of
from xdsl_gpu_reduce.lowering.emit.integers import Int
from xdsl_gpu_reduce.lowering.emit.threads import Threads


class _NoExactMask(Exception):
    def __init__(self, cause: Operation) -> None:
        self.cause = cause


class Votes:
    def __init__(self, threads: Threads, convergence: Convergence) -> None:
        self._threads, self._emit, self._convergence = threads, threads.emit, convergence
        self._masks: dict[Block, Int] = {}
        self._dominators = cache(cfg.dominators)
        self._post_dominators = cache(cfg.post_dominators)

    def at(self, op: Operation) -> Int:
        try:
            return self._of(block_of(op))
        except _NoExactMask as error:
            raise Refusal(
                f"is reached by only some lanes, and NVIDIA has no exact mask of them past the "
                f"'{error.cause.name}' at {place(error.cause)}; write that control flow with "
                "scf.if, scf.for or scf.while, or mark the op `uniform` if all lanes reach it",
                op,
            ) from None

    def _of(self, block: Block) -> Int:
        if block not in self._masks:
            if self._convergence.reach(terminator_of(block), Uniformity.SUBGROUP).converges:
                self._masks[block] = self._threads.active_mask
            elif block.prev_block is None:
                self._masks[block] = self._of_region(block, owner_of(block))
            else:
                self._masks[block] = self._of_successor(block)
        return self._masks[block]

    def _diverges(self, op: Operation) -> bool:
        return self._convergence.uniformity(function_of(op)).control(op) is Uniformity.DIVERGENT

    def _vote(self, op: Operation, condition: SSAValue, wanted: bool = True) -> Int:
        """The lanes at `op` whose `condition` is `wanted`."""
        outer = self._of(block_of(op))
        with self._emit.before(op):
            vote = nvvm.VoteOp(nvvm.VoteKind.BALLOT, outer.value, condition)
            taken = Int(self._emit, self._emit.insert(vote)[0])
            return taken if wanted else outer ^ taken

    def _carry(self, block: Block, variable: SSAValue) -> Int:
        """Makes `variable` the mask of `block`, so that what depends on that mask can set it."""
        with self._emit.at(InsertPoint.at_start(block)):
            self._masks[block] = Int(self._emit, self._emit.read(variable))
        return self._masks[block]

    def _hand_on(self, op: Operation, variable: SSAValue, mask: Int) -> None:
        with self._emit.before(op):
            self._emit.write(variable, mask.value)

    def _of_region(self, block: Block, owner: Operation) -> Int:
        if not self._diverges(owner):
            return self._of(block_of(owner))
        match owner:
            case scf.IfOp():
                return self._vote(owner, owner.cond, block.parent is owner.true_region)
            case scf.ForOp():
                return self._of_for(block, owner)
            case scf.WhileOp():
                return self._of_while(block, owner)
            case _:
                raise _NoExactMask(owner)

    def _of_for(self, body: Block, loop: scf.ForOp) -> Int:
        emit, variable = self._emit, self._emit.variable()
        mask = self._carry(body, variable)
        below = "ult" if loop.get_attr_or_prop("unsignedCmp") else "slt"
        for op in (loop, terminator_of(body)):
            with emit.before(op):
                counter = Int(emit, loop.lb)
                if op is not loop:
                    counter = Int(emit, body.args[0]) + Int(emit, loop.step)
                goes_on = counter.compare(below, Int(emit, loop.ub))
            self._hand_on(op, variable, self._vote(op, goes_on))
        return mask

    def _of_while(self, block: Block, loop: scf.WhileOp) -> Int:
        variable = self._emit.variable()
        for region in loop.regions:
            self._carry(region.block, variable)
        self._hand_on(loop, variable, self._of(block_of(loop)))
        test = terminator_of(loop.before_region.block)
        self._hand_on(test, variable, self._vote(test, test.operands[0]))
        return self._masks[block]

    def _of_successor(self, block: Block) -> Int:
        assert block.parent is not None
        if block not in self._dominators(block.parent):
            return self._threads.active_mask  # It never runs.
        if twin := next((d for d in self._above(block) if self._runs_with(d, block)), None):
            return self._of(twin)
        sources = list(dict.fromkeys(block.predecessors()))
        latches = [source for source in sources if self._dominates(block, source)]
        if len(latches) > 1 or len(sources) - len(latches) > 1:
            raise _NoExactMask(terminator_of(sources[0]))
        if not latches:
            return self._along(sources[0], block)
        variable = self._emit.variable()
        mask = self._carry(block, variable)
        for source in sources:
            self._hand_on(terminator_of(source), variable, self._along(source, block))
        return mask

    def _along(self, source: Block, target: Block) -> Int:
        """The lanes that go from `source` to `target` together."""
        branch = terminator_of(source)
        if self._leaves_divergent_loop(source, target):
            raise _NoExactMask(branch)
        if len(set(branch.successors)) == 1 or not self._diverges(branch):
            return self._of(source)
        if not isinstance(branch, cf.ConditionalBranchOp):
            raise _NoExactMask(branch)
        return self._vote(branch, branch.cond, target is branch.then_block)

    def _above(self, block: Block) -> Iterator[Block]:
        """The blocks that strictly dominate `block`."""
        assert block.parent is not None
        dominators, current = self._dominators(block.parent), block
        while current := dominators.get(current):
            yield current

    def _dominates(self, first: Block, second: Block) -> bool:
        return first is second or first in self._above(second)

    def _runs_with(self, dominator: Block, block: Block) -> bool:
        """Whether each run of `dominator` is followed by exactly one of `block`."""
        assert block.parent is not None
        joins, current = self._post_dominators(block.parent), dominator
        while current is not None and current is not block:
            current = joins.get(current)
        return (
            current is block
            and dominator not in cfg.reachable(dominator, avoiding=block)
            and block not in cfg.reachable(block, avoiding=dominator)
        )

    def _leaves_divergent_loop(self, source: Block, target: Block) -> bool:
        """If so, lanes take the edge in different iterations and no one vote sees them all."""
        for header in (source, *self._above(source)):
            loop: set[Block] = set()
            pending = [b for b in header.predecessors() if self._dominates(header, b)]
            while pending:
                if (block := pending.pop()) not in loop:
                    loop.add(block)
                    pending += () if block is header else block.predecessors()
            if source in loop and target not in loop:
                branches = (terminator_of(b) for b in loop if len(cfg.successors(b)) > 1)
                if any(map(self._diverges, branches)):
                    return True
        return False
