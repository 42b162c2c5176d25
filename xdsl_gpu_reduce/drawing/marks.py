"""Makes each thread's operand of a reduction an input in its own right.

An operand need not come from memory: it may be a thread id, or a constant that pads a row. So
the picture follows marks, put on the operands in copies of both modules.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.dialects.builtin import I64, FileLineColLoc, IntegerAttr, ModuleOp, i64
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def, result_def
from xdsl.rewriter import InsertPoint, Rewriter

from xdsl_gpu_reduce.checking.harness import REDUCTIONS
from xdsl_gpu_reduce.simulator.execution.decoder import Decoder, RunOp, handles
from xdsl_gpu_reduce.simulator.execution.signatures import captures, kernels_in
from xdsl_gpu_reduce.simulator.machine.state import Machine
from xdsl_gpu_reduce.simulator.values.arithmetic import Function
from xdsl_gpu_reduce.simulator.values.attributes import number
from xdsl_gpu_reduce.simulator.values.elements import Array, element_of
from xdsl_gpu_reduce.simulator.values.terms import Input, Term
from xdsl_gpu_reduce.simulator.values.tracking import Tracker
from xdsl_gpu_reduce.simulator.values.value import Value


@irdl_op_definition
class _MarkOp(IRDLOperation):
    name = "drawing.mark"

    value = operand_def()
    result = result_def()
    key = prop_def(IntegerAttr[I64])


@dataclass
class MarkTracker(Tracker):
    uses: Counter[int] = field(default_factory=Counter[int])
    """How often each mark has run: each trip of a loop has inputs of its own."""

    def mark(self, key: int, threads: int, length: int, width: int) -> Array:
        start = self.uses[key] * threads * length
        self.uses[key] += 1
        # A negative argument is a mark.
        marks = [self.terms.intern(Input(~key, start + i), width) for i in range(threads * length)]
        self.readers.update((term, i // length) for i, term in enumerate(marks))
        return np.array(marks).reshape(1, threads, length)

    def apply(self, function: Function, operands: Sequence[Value], active: Array) -> Array | None:
        """A marked thread id may also pick lanes, and such a choice carries no input."""
        terms = super().apply(function, operands, active)
        if terms is None or function.name != "cmpi":
            return terms
        return np.where(np.isin(terms, [t for t in np.unique(terms) if self._is_own(t)]), 0, terms)

    def _is_own(self, term: Term) -> bool:
        leaves = [t for t in self.terms.below([term]) if t in self.readers]
        return len(leaves) == 1


@handles(_MarkOp.name)
def _mark(op: Operation, decoder: Decoder) -> RunOp:
    key, width = number(op, "key"), element_of(op.results[0].type).width

    def mark(m: Machine, value: Value) -> Value:
        assert isinstance(m.tracker, MarkTracker)
        return replace(value, terms=m.tracker.mark(key, m.lane_count, value.bits.shape[2], width))

    return mark


def marked(source: ModuleOp, lowered: ModuleOp) -> tuple[ModuleOp, ModuleOp]:
    """An operand that cannot be found again in `lowered` is followed from the loads instead."""
    source, lowered = source.clone(), lowered.clone()
    numbers: dict[Hashable, int] = {}
    before, after = (_number_values(module, numbers) for module in (source, lowered))
    by_number: dict[int, list[SSAValue]] = defaultdict(list)
    by_place: dict[Hashable, list[SSAValue]] = defaultdict(list)
    for value, n in after.items():
        by_number[n].append(value)
        by_place[_place(value)].append(value)
    by_place.pop(None, None)
    operands = dict.fromkeys(op.operands[0] for op in source.walk() if op.name in REDUCTIONS)
    for key, operand in enumerate(operands):
        twins = by_place.get(_place(operand)) or by_number.get(before.get(operand, -1))
        for module, values in ((source, [operand]), (lowered, twins)) if twins else ():
            for value in values:
                _put_mark(module, value, key)
    return source, lowered


def _place(value: SSAValue) -> Hashable:
    """Our lowering leaves the user's ops their places."""
    if isinstance(value, OpResult) and isinstance(value.op.location, FileLineColLoc):
        return value.op.location, value.op.name, value.index, value.type
    return None


def _number_values(module: ModuleOp, numbers: dict[Hashable, int]) -> dict[SSAValue, int]:
    """Values that the same ops make from the same arguments get the same number."""
    found: dict[SSAValue, int] = {}
    for op in module.walk():
        operands = tuple(found.get(operand, operand) for operand in op.operands)
        # Properties are left out for arguments, because a lowering adds attributions.
        arguments = op.regions[0].blocks[0].args if op.regions and op.regions[0].blocks else ()
        for values, how in ((op.results, frozenset(op.properties.items())), (arguments, None)):
            for index, value in enumerate(values):
                key = (op.name, how, operands, index, value.type)
                found[value] = numbers.setdefault(key, len(numbers))
    return found


def _put_mark(module: ModuleOp, value: SSAValue, key: int) -> None:
    # The host does not run, so a value that a launch captures is marked where the launch begins.
    launches = (op for op in kernels_in(module).values() if op.name == "gpu.launch")
    capturing = [op for op in launches if value in captures(op)]
    for at in [launch.regions[0].blocks[0] for launch in capturing] or [value.owner]:
        point = InsertPoint.after(at) if isinstance(at, Operation) else InsertPoint.at_start(at)
        _insert(value, key, point)


def _insert(value: SSAValue, key: int, point: InsertPoint) -> None:
    scope = point.block.parent_region()
    assert scope is not None
    if uses := [use for use in value.uses if scope.is_ancestor(use.operation)]:
        properties = {"key": IntegerAttr(key, i64)}
        mark = _MarkOp.create(operands=[value], result_types=[value.type], properties=properties)
        Rewriter.insert_op(mark, point)
        for use in uses:
            use.operation.operands[use.index] = mark.result
