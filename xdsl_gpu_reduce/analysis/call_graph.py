"""Kernels and device functions: who calls whom, and with what block shape."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, reduce

from xdsl.dialects import func
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, StringAttr, SymbolRefAttr
from xdsl.dialects.gpu import LaunchFuncOp
from xdsl.ir import Operation
from xdsl.traits import SymbolTable
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.ops import constant_int
from xdsl_gpu_reduce.ir.structure import function_of, is_kernel


class CallGraph:
    """The uses of the functions under one top-level op.

    A function that is used there is taken to have no other users.
    """

    def __init__(self, root: Operation) -> None:
        self._root = root
        self._tables: dict[Operation, dict[str, Operation]] = {}
        self._shapes: dict[Operation, BlockShape] = {}
        self.launch_shapes: dict[Operation, BlockShape] = {}
        """The kernels whose shape has been taken from their `gpu.launch_func` ops."""

    @cached_property
    def users(self) -> dict[Operation, list[Operation]]:
        users: dict[Operation, list[Operation]] = defaultdict(list)
        for op in self._root.walk():
            for reference in op.properties.values():
                if isinstance(reference, SymbolRefAttr) and (used := self._look_up(op, reference)):
                    users[used].append(op)
        return users

    def callee(self, op: Operation) -> Operation | None:
        return self._look_up(op, op.callee) if isinstance(op, func.CallOp) else None

    def connected(self, function: Operation) -> list[Operation]:
        """`function`, and those that calls join it to, in either direction."""
        found = [function]
        for each in found:
            callers = () if is_kernel(each) else map(function_of, self.calls(each))
            for other in filter(None, (*callers, *map(self.callee, each.walk()))):
                if other not in found:
                    found.append(other)
        return found

    def calls(self, function: Operation) -> Sequence[Operation]:
        """All calls of `function`, or none if it may be reached in some other way."""
        users = self.users[function]
        return users if all(isinstance(user, func.CallOp) for user in users) else ()

    def shape(self, function: Operation) -> BlockShape:
        if function not in self._shapes:
            self._shapes[function] = BlockShape()  # What a recursive call sees.
            self._shapes[function] = self._find_shape(function)
        return self._shapes[function]

    def _find_shape(self, function: Operation) -> BlockShape:
        if isinstance(function, gpu.LaunchOp):
            return _launch_shape(function)
        for name in ("known_block_size", "gpu.known_block_size"):
            if isa(known := function.get_attr_or_prop(name), DenseArrayBase[IntegerType]):
                return BlockShape(tuple(known.get_values()))
        if calls := self.calls(function):
            return BlockShape.common(self.shape(function_of(call)) for call in calls)
        launches = [op for op in self.users[function] if isinstance(op, LaunchFuncOp)]
        shapes = set(map(_launch_shape, launches))
        # Only a complete shape can be recorded on the kernel, which keeps other launchers honest.
        if len(shapes) == 1 and (shape := shapes.pop()).size:
            return self.launch_shapes.setdefault(function, shape)
        return BlockShape()

    def _look_up(self, user: Operation, reference: SymbolRefAttr) -> Operation | None:
        table = user.parent_op()
        while table is not None and not table.has_trait(SymbolTable, value_if_unregistered=False):
            table = table.parent_op()
        return reduce(self._member, (reference.root_reference, *reference.nested_references), table)

    def _member(self, table: Operation | None, name: StringAttr) -> Operation | None:
        if table is None or not table.regions:
            return None
        if table not in self._tables:
            self._tables[table] = {
                symbol.data: op
                for block in table.regions[0].blocks
                for op in block.ops
                if isinstance(symbol := op.get_attr_or_prop("sym_name"), StringAttr)
            }
        return self._tables[table].get(name.data)


def _launch_shape(launch: gpu.LaunchOp | LaunchFuncOp) -> BlockShape:
    sizes = launch.blockSizeX, launch.blockSizeY, launch.blockSizeZ
    return BlockShape(tuple(map(constant_int, sizes)))
