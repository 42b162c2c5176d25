"""Uniformity analysis: among which threads each value of one function is the same.

Every value starts out uniform and is raised until nothing changes. A value is judged among
the threads that compute it together, so a constant under a divergent `scf.if` is uniform,
and the `scf.if`'s results are not.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum

from xdsl.dialects import affine, arith, scf
from xdsl.dialects.builtin import IndexType, i32, i64
from xdsl.dialects.gpu import DimensionEnum
from xdsl.ir import Block, BlockArgument, Operation, OpResult, Region, SSAValue

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.bits import log2
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir import cfg
from xdsl_gpu_reduce.ir.ops import Is, constant_int, op_is


class Uniformity(IntEnum):
    """The threads among which a value is known to be the same."""

    BLOCK = 0
    SUBGROUP = 1
    DIVERGENT = 2


CallResults = Callable[[Operation, tuple[Uniformity, ...]], Sequence[Uniformity]]

_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extui", "arith.extsi", "arith.trunci")
# For each ordering, how far above the constant its answer changes.
_EDGES = {"lt": 0, "ge": 0, "le": 1, "gt": 1}


def control_operands(op: Operation) -> Sequence[SSAValue]:
    """The operands that decide which of `op`'s regions or successors run, and how often."""
    match op:
        case scf.ForOp():
            return op.operands[:3]
        case affine.ForOp():
            return (*op.lowerBoundOperands, *op.upperBoundOperands)
        case scf.WhileOp():
            condition = op.before_region.blocks[-1].last_op
            return condition.operands[:1] if condition else ()
        case _:
            return op.operands[:1] if op.successors else op.operands


class UniformityAnalysis:
    def __init__(
        self,
        function: Operation,
        arguments: Sequence[Uniformity],
        shape: BlockShape,
        lanes: int,
        call_results: CallResults,
    ) -> None:
        self._shape, self._lanes, self._call_results = shape, lanes, call_results
        self._values: dict[SSAValue, Uniformity] = {}
        self._joins: dict[Region, dict[Block, Block | None]] = {}
        self._spread: dict[Operation, Uniformity] = {}
        self.branches: dict[Block, dict[Uniformity, Operation]] = {}
        """For a block that only some threads of its region reach, a branch where they diverge."""

        entry = function.regions[0].blocks[0]
        self._raise(entry.args, arguments)
        if isinstance(function, gpu.KernelOp):
            self._raise_all(function.private_attributions, Uniformity.DIVERGENT)
        if isinstance(function, gpu.LaunchOp):
            self._raise(entry.args[3:6], [self._thread_id(axis) for axis in range(3)])
        self._changed = True
        while self._changed:
            self._changed = False
            self.returned = self._visit_region(function.regions[0])

    def of(self, *values: SSAValue) -> Uniformity:
        return max(
            (self._values.get(v, Uniformity.BLOCK) for v in values), default=Uniformity.BLOCK
        )

    def control(self, op: Operation) -> Uniformity:
        """Among which threads the path through `op`'s regions or successors can differ."""
        if op.successors or op_is(op, Is.SELECTION | Is.COUNTED_LOOP) or op.name == "scf.while":
            return self.of(*control_operands(op))
        return Uniformity.DIVERGENT

    def _each(
        self, values: Iterable[SSAValue], floor: Uniformity = Uniformity.BLOCK
    ) -> list[Uniformity]:
        return [max(self.of(value), floor) for value in values]

    def _raise(self, values: Iterable[SSAValue], levels: Iterable[Uniformity]) -> None:
        for value, level in zip(values, levels, strict=False):
            if level > self._values.get(value, Uniformity.BLOCK):
                self._values[value] = level
                self._changed = True

    def _raise_all(self, values: Sequence[SSAValue], level: Uniformity) -> None:
        self._raise(values, [level] * len(values))

    def _visit_region(self, region: Region) -> list[Uniformity]:
        """Returns the uniformity of what the region yields."""
        exits: list[list[Uniformity]] = []
        for block in region.blocks:
            # Threads that have diverged may leave a loop with different values.
            floor = max(self.branches.get(block, ()), default=Uniformity.BLOCK)
            self._raise_all(block.args, floor)
            for op in block.ops:
                if op.successors:
                    self._visit_branch(op, block, region)
                elif op.regions and op.name not in ("gpu.all_reduce", "gpu.launch"):
                    self._visit_structure(op)
                elif op.name == "func.call":
                    self._raise(op.results, self._call_results(op, tuple(self._each(op.operands))))
                elif op.results:
                    self._raise_all(op.results, self._result(op))
                self._raise_all(op.results, floor)
            if block.last_op and not block.last_op.successors:
                exits.append(self._each(block.last_op.operands, floor))
        return [max(levels) for levels in zip(*exits, strict=False)]

    def _visit_structure(self, op: Operation) -> None:
        if op_is(op, Is.COUNTED_LOOP):
            counter, *carried = op.regions[0].blocks[0].args
            self._raise([counter], [self.control(op)])
            self._raise(carried, self._each(op.operands[len(control_operands(op)) :]))
            self._raise(carried, self._visit_region(op.regions[0]))
            self._raise(op.results, self._each(carried))
        elif isinstance(op, scf.WhileOp):
            before, after = (region.blocks[0].args for region in op.regions)
            self._raise(before, self._each(op.operands))
            self._raise(after, self._visit_region(op.before_region)[1:])
            self._raise(before, self._visit_region(op.after_region))
            self._raise(op.results, self._each(after))
        else:
            for region in op.regions:
                if region.first_block:
                    self._raise_all(region.first_block.args, Uniformity.DIVERGENT)
                self._raise(op.results, self._visit_region(region))
        self._raise_all(op.results, self.control(op))

    def _visit_branch(self, branch: Operation, block: Block, region: Region) -> None:
        # The branches of `cf` list their successors' arguments last, in order.
        targets = [argument for successor in branch.successors for argument in successor.args]
        passed = branch.operands[len(branch.operands) - len(targets) :]
        self._raise(targets, self._each(passed))
        level = self.control(branch) if len(branch.successors) > 1 else Uniformity.BLOCK
        if not branch.name.startswith("cf."):
            level = Uniformity.DIVERGENT
        if level <= self._spread.get(branch, Uniformity.BLOCK):
            return
        self._spread[branch], self._changed = level, True
        if region not in self._joins:
            self._joins[region] = cfg.post_dominators(region)
        join = self._joins[region].get(block)
        for divergent in cfg.reachable(block, avoiding=join):
            self.branches.setdefault(divergent, {}).setdefault(level, branch)
        if join is not None:
            self._raise_all(join.args, level)

    def _result(self, op: Operation) -> Uniformity:
        match op:
            case gpu.ThreadIdOp() | gpu.GlobalIdOp():
                return self._thread_id("xyz".index(op.dimension.data))
            case gpu.AllReduceOp():
                return Uniformity.BLOCK
            case gpu.SubgroupReduceOp() if op.size in (None, self._lanes):
                return Uniformity.SUBGROUP
            case _ if op.name == "memref.assume_alignment":  # Not pure: it makes a promise.
                return self.of(*op.operands)
            case gpu.SubgroupIdOp():
                return Uniformity.SUBGROUP
            # Without a data race, threads that load from one address get one value. Memory
            # private to a thread is told by its memref, which varies by lane.
            case _ if op.name == "gpu.lane_id" or not op_is(op, Is.PURE | Is.LOAD):
                return Uniformity.DIVERGENT
            case _ if self._forgets_lane(op):
                return max(Uniformity.SUBGROUP, self.of(op.operands[1]))
            case _:
                return self.of(*op.operands)

    def _thread_id(self, axis: int) -> Uniformity:
        if self._shape.dims[axis] == 1:
            return Uniformity.BLOCK
        inner = BlockShape(self._shape.dims[:axis]).least_size
        return Uniformity.SUBGROUP if inner % self._lanes == 0 else Uniformity.DIVERGENT

    def _forgets_lane(self, op: Operation) -> bool:
        """Whether `op` is like `thread_id x / 32`, the same in all lanes of a subgroup."""
        if len(op.operands) != 2 or not self._shape.rows_fill(self._lanes):
            return False
        thread, other = op.operands
        if not _is_thread_id_x(thread) or self.of(thread) < Uniformity.DIVERGENT:
            return False
        divides = op.name in ("arith.divui", "arith.divsi", "arith.floordivsi", "index.divu")
        if (number := constant_int(other)) is None:
            return divides and isinstance(other.owner, gpu.SubgroupSizeOp)
        if op.name in ("arith.shrui", "arith.shrsi"):
            return number >= log2(self._lanes)
        if isinstance(op, arith.CmpiOp):
            ordering = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data][1:]
            return ordering in _EDGES and (number + _EDGES[ordering]) % self._lanes == 0
        return (divides or op.name == "arith.andi") and number % self._lanes == 0


def _is_thread_id_x(value: SSAValue) -> bool:
    wide = (i32, i64, IndexType())
    while isinstance(value, OpResult) and value.op.name in _CASTS and value.type in wide:
        value = value.op.operands[0]
    if isinstance(value, BlockArgument):
        is_entry = value.block.prev_block is None
        return isinstance(value.block.parent_op(), gpu.LaunchOp) and is_entry and value.index == 3
    return isinstance(op := value.owner, gpu.ThreadIdOp) and op.dimension.data is DimensionEnum.X
