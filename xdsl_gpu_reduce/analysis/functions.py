"""Kernels and device functions: who calls whom, and with what block shape."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from xdsl.dialects.builtin import DenseArrayBase, IntegerType, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Operation
from xdsl.traits import SymbolTable
from xdsl.utils.hints import isa

from xdsl_gpu_reduce.analysis.shape import BlockShape
from xdsl_gpu_reduce.dialects import gpu
from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir import cfg
from xdsl_gpu_reduce.ir.ops import constant_int

FUNCTIONS = ("gpu.launch", "gpu.func", "func.func")
_RUN_ONCE = ("scf.if", "scf.index_switch", "scf.execute_region", "affine.if")


def function_of(op: Operation) -> Operation:
    """The kernel or device function that `op` runs in."""
    parent = op.parent_op()
    while parent is not None and parent.name not in FUNCTIONS:
        parent = parent.parent_op()
    if parent is None:
        raise Refusal("is in no function; put it in a gpu.func, gpu.launch or func.func", op)
    return parent


def block_of(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def owner_of(block: Block) -> Operation:
    owner = block.parent_op()
    assert owner is not None
    return owner


def terminator_of(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def is_kernel(function: Operation) -> bool:
    if isinstance(function, gpu.FuncOp):
        return function.is_kernel
    return function.name == "gpu.launch" or "gpu.kernel" in function.attributes


def may_repeat(block: Block) -> bool:
    """Whether `block` can run more than once in one run of its function."""
    if block in cfg.reachable(block):
        return True
    owner = owner_of(block)
    if owner.name in FUNCTIONS:
        return False
    return owner.name not in _RUN_ONCE or may_repeat(block_of(owner))


class CallGraph:
    """The uses of the functions under one top-level op.

    A function that is used there is taken to have no other users.
    """

    def __init__(
        self, root: Operation, inferred: dict[Operation, BlockShape] | None = None
    ) -> None:
        """`inferred` gets each kernel whose shape is taken from its `gpu.launch_func` ops."""
        self._tables: dict[Operation, dict[str, Operation]] = {}
        self._shapes: dict[Operation, BlockShape] = {}
        self._inferred = {} if inferred is None else inferred
        self.callee: dict[Operation, Operation] = {}
        self.users: dict[Operation, list[Operation]] = defaultdict(list)
        for op in root.walk():
            for reference in op.properties.values():
                if isinstance(reference, SymbolRefAttr) and (used := self._look_up(op, reference)):
                    self.users[used].append(op)
                    if op.name == "func.call":
                        self.callee[op] = used

    def calls(self, function: Operation) -> Sequence[Operation]:
        """All calls of `function`, or none if it may be reached in some other way."""
        users = self.users[function]
        return users if all(user in self.callee for user in users) else ()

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
        launches = [op for op in self.users[function] if isinstance(op, gpu.LaunchFuncOp)]
        shapes = set(map(_launch_shape, launches))
        # Only a complete shape can be recorded on the kernel, which keeps other launchers honest.
        if len(shapes) == 1 and (shape := shapes.pop()).size:
            return self._inferred.setdefault(function, shape)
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


def _launch_shape(launch: gpu.LaunchOp | gpu.LaunchFuncOp) -> BlockShape:
    return BlockShape(tuple(map(constant_int, launch.block_size)))
