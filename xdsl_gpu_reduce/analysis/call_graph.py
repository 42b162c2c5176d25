"""Kernels and device functions: who calls whom, and with what block shape."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, cached_property, reduce
from typing import cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IntegerType,
    StringAttr,
    SymbolRefAttr,
)
from xdsl.dialects.gpu import LaunchFuncOp
from xdsl.ir import Attribute, Operation
from xdsl.traits import SymbolTable
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.ir.cfg import postorder
from xdsl_gpu_reduce.ir.ops import Is, constant_int, op_is
from xdsl_gpu_reduce.ir.structure import function_of, is_kernel, ops_in

_SHAPES = (
    "known_block_size",
    "gpu.known_block_size",
    "nvvm.reqntid",
    "reqd_work_group_size",
    "rocdl.reqd_work_group_size",
)


class CallGraph:
    """The uses of the functions under one top-level op.

    A function that is used there is taken to have no other users.
    """

    def __init__(self, root: Operation) -> None:
        self._root = root
        self._tables: dict[Operation, dict[str, Operation]] = {}
        self._calls: dict[Operation, Sequence[Operation]] = {}
        self._shapes: dict[Operation, BlockShape] = {}
        self.launch_shapes: dict[Operation, BlockShape] = {}
        """The kernels whose shape has been taken from their `gpu.launch_func` ops."""

    @cached_property
    def users(self) -> dict[Operation, list[Operation]]:
        users: dict[Operation, list[Operation]] = defaultdict(list)
        for op in ops_in(self._root):
            for reference in _references((*op.properties.values(), *op.attributes.values())):
                if used := self.look_up(op, reference):
                    users[used].append(op)
        return users

    @cached_property
    def _launches(self) -> dict[Operation | None, list[LaunchFuncOp]]:
        """By kernel. Only host code has them, so a pattern need not read every other kernel."""
        launches: dict[Operation | None, list[LaunchFuncOp]] = defaultdict(list)
        pending = [self._root]
        for op in pending:
            if isinstance(op, LaunchFuncOp):
                launches[self.look_up(op, op.kernel)].append(op)
            elif op.regions and op.name != "gpu.module" and not is_kernel(op):
                pending += (inner for r in op.regions for block in r.blocks for inner in block.ops)
        return launches

    def callee(self, op: Operation) -> Operation | None:
        """The function that `op` calls, if it has a body here and takes just `op`'s operands."""
        found = self.look_up(op, op.properties.get("callee")) if op_is(op, Is.CALL) else None
        entry = found.regions[0].first_block if found and op_is(found, Is.FUNCTION) else None
        return found if entry and len(entry.args) == len(op.operands) else None

    def connected(self, function: Operation) -> list[Operation]:
        """`function`, and those that calls join it to, in either direction."""

        def neighbours(each: Operation) -> Iterator[Operation]:
            return filter(None, (*self.callers(each), *map(self.callee, each.walk())))

        return list(postorder(function, neighbours))[::-1]

    def calls(self, function: Operation) -> Sequence[Operation]:
        """All calls of `function`, or none if it is a kernel or may be reached another way."""
        if function not in self._calls:
            users = () if is_kernel(function) else self.users[function]
            is_only_called = all(self.callee(user) is function for user in users)
            self._calls[function] = users if is_only_called else ()
        return self._calls[function]

    def callers(self, function: Operation) -> Iterable[Operation]:
        return map(function_of, self.calls(function))

    def callers_first(self, function: Operation, done: Container[Operation]) -> list[Operation]:
        """`function` after all that lead to it, without those that are `done`."""
        if function in done:
            return []
        return list(postorder(function, lambda f: (c for c in self.callers(f) if c not in done)))

    def shape(self, function: Operation) -> BlockShape:
        if function not in self._shapes and (stated := _stated_shape(function)):
            self._shapes[function] = stated
        for each in self.callers_first(function, self._shapes):
            self._shapes[each] = _stated_shape(each) or self._shape_from_users(each)
        return self._shapes[function]

    def _shape_from_users(self, function: Operation) -> BlockShape:
        if callers := list(self.callers(function)):  # One that has no shape yet is recursive.
            return BlockShape.common(self._shapes.get(caller, BlockShape()) for caller in callers)
        shapes = set(map(_launch_shape, self._launches.get(function, ())))
        # Only a complete shape can be recorded on the kernel, which keeps other launchers honest.
        if len(shapes) == 1 and (shape := shapes.pop()).size:
            return self.launch_shapes.setdefault(function, shape)
        return BlockShape()

    def look_up(self, user: Operation, reference: Attribute | None) -> Operation | None:
        """The op that `reference` names, as seen from `user`."""
        if not isinstance(reference, SymbolRefAttr):
            return None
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


def _stated_shape(function: Operation) -> BlockShape | None:
    if isinstance(function, gpu.LaunchOp):
        return _launch_shape(function)
    for name in _SHAPES:
        if (known := function.get_attr_or_prop(name)) and (dims := _integers(known)) is not None:
            return BlockShape((*dims, 1, 1)[:3])
    abi = str(function.attributes.get("spirv.entry_point_abi", ""))
    stated = re.search(r"workgroup_size = \[(\d+), (\d+), (\d+)\]", abi)
    return BlockShape(tuple(map(int, stated.groups()))) if stated else None


@cache
def _integers(attribute: Attribute) -> tuple[int, ...] | None:
    """Cached, since `isa` is slow."""
    return attribute.get_values() if isa(attribute, DenseArrayBase[IntegerType]) else None


def _references(attributes: Iterable[Attribute]) -> Iterator[SymbolRefAttr]:
    for attribute in attributes:
        if isinstance(attribute, SymbolRefAttr):
            yield attribute
        elif isinstance(attribute, ArrayAttr):
            yield from _references(cast(ArrayAttr, attribute).data)
        elif isinstance(attribute, DictionaryAttr):
            yield from _references(attribute.data.values())
