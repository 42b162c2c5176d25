"""Creates and inserts an op in a fraction of the time that xDSL's general ways take."""

# pyright: reportPrivateUsage=false

from collections.abc import Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Operation, OpResult, SSAValue, SSAValues, Use
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from xdsl_gpu_reduce.overlay.patching import require

require(Operation, "_operands _operand_uses _successors _successor_uses regions _insert_next_op")


def create(
    op_class: type[Operation],
    operands: Sequence[SSAValue],
    results: Sequence[Attribute],
    properties: dict[str, Attribute],
    location: LocationAttr,
) -> Operation:
    """An op with no regions or successors. It owns `properties`, which must hold any defaults."""
    op = object.__new__(op_class)
    op._operands = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, index) for index in range(len(operands))])
    for operand, use in zip(operands, uses, strict=True):
        operand.add_use(use)
    op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(results)])
    op.properties, op.attributes, op.location = properties, {}, location
    return op


def insert(rewriter: PatternRewriter, op: Operation, point: InsertPoint) -> None:
    """`rewriter.insert`, which is quicker for a new op with no regions and one before it."""
    block, following = point.block, point.insert_before
    previous = block._last_op if following is None else following._prev_op
    if previous is None or previous.parent is not block or op.regions or rewriter.name_hint:
        rewriter.insert(op, point)
        return
    op.parent = block
    previous._insert_next_op(op)
    if following is None:
        block._last_op = op
    rewriter.has_done_action = True
    rewriter.handle_operation_insertion(op)
