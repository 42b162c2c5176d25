"""A thread's place in its block and its subgroup, as IR."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Operation, SSAValue

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.bits import log2
from xdsl_gpu_reduce.dialects import gpu, nvvm
from xdsl_gpu_reduce.ir.types import integer
from xdsl_gpu_reduce.lowering.emitter import Emitter
from xdsl_gpu_reduce.lowering.integers import Int
from xdsl_gpu_reduce.targets import Target
from xdsl_gpu_reduce.targets.chips import Vendor


@dataclass(frozen=True)
class Threads:
    """The threads that run a piece of code together. Subgroups hold consecutive ids."""

    emit: Emitter
    target: Target
    shape: BlockShape
    arrived: Int | None = None
    """The lanes that are here, as a mask, if they are not simply those that exist."""

    def among(self, mask: Int | int) -> "Threads":
        return replace(self, arrived=mask if isinstance(mask, Int) else Int.of(self.emit, mask))

    @cached_property
    def id(self) -> Int:
        """The linear id in the block."""
        linear = Int.of(self.emit, 0)
        for axis in (2, 1, 0):
            if self.shape.dims[axis] != 1:
                linear = linear * self._dim(axis) + self._query(gpu.ThreadIdOp, "xyz"[axis])
        return linear

    @cached_property
    def count(self) -> Int:
        return self._dim(0) * self._dim(1) * self._dim(2)

    @property
    def is_one_subgroup(self) -> bool:
        return self.shape.size is not None and self.shape.size <= self.target.lanes

    def group_id(self, size: int) -> Int:
        """With the block cut into groups of `size` threads, a power of two."""
        return self.id >> log2(size)

    def group_count(self, size: int) -> Int:
        if self.shape.size is not None:
            return Int.of(self.emit, -(-self.shape.size // size))
        return self.count + (size - 1) >> log2(size)

    @cached_property
    def lane(self) -> Int:
        size = self.target.subgroup_size
        if size and self.shape.rows_fill(size):
            return self._query(gpu.ThreadIdOp, "x") & size - 1
        return self._query(gpu.LaneIdOp)

    @property
    def remaining(self) -> Int:
        """The lane `d` above this one exists if this is more than `d`. All lanes must be here."""
        if self.shape.size is None and self.target.chip.vendor is Vendor.AMD:
            here = self.here().value
            live = Int(self.emit, self.emit.pure("math.ctpop", [here], here.type))
            return live.cast("trunci", i32) - self.lane
        return self.count - self.id

    @cached_property
    def members(self) -> Int:
        """NVIDIA's member mask. PTX does not say what naming a lane that never existed does."""
        if self.arrived is not None:
            return self.arrived
        everyone, size = Int.of(self.emit, -1), self.shape.size
        if self.shape.whole_lanes(32) == 32:
            return everyone
        if size is None:
            return everyone >> ((self.id | 31) + 1 - self.count).apply("maxsi", 0)
        last = Int.of(self.emit, (1 << size % 32) - 1)
        if size < 32:
            return last
        is_full = self.id.compare("ult", size & -32)
        return Int(self.emit, self.emit.select(is_full, everyone.value, last.value))

    def here(self) -> Int:
        """The mask of the lanes that are here."""
        if self.arrived is None and self.target.chip.vendor is Vendor.AMD:
            return self.ballot(self.emit.constant(1, i1))
        return self.members

    def are_all_here(self, lanes: int) -> SSAValue:
        """True only if no lane of the subgroup, which has `lanes` of them, is missing."""
        if self.arrived is None and self.target.chip.vendor is not Vendor.AMD:
            return (self.count & lanes - 1).compare("eq", 0)
        return self.here().compare("eq", (1 << lanes) - 1)

    def ballot(self, condition: SSAValue) -> Int:
        """The mask of the lanes that are here and for which `condition` holds."""
        if self.target.chip.vendor is Vendor.AMD:
            type = integer(self.target.lanes)
            return Int(self.emit, self.emit.value("rocdl.ballot", [condition], type))
        vote = nvvm.VoteOp(nvvm.VoteKind.BALLOT, self.members.value, condition)
        return Int(self.emit, self.emit.insert(vote)[0])

    def _dim(self, axis: int) -> Int:
        known = self.shape.dims[axis]
        return Int.of(self.emit, known) if known else self._query(gpu.BlockDimOp, "xyz"[axis])

    def _query(self, op: Callable[..., Operation], *axis: str) -> Int:
        index = self.emit.once((op, *axis), lambda: op(*axis))
        return Int(self.emit, index).cast("index_castui", i32)
