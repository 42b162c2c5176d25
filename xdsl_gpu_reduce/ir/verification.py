"""Verifies a module as MLIR would, and names the op at fault in a line or two."""

from collections import defaultdict
from collections.abc import Iterator

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import NoTerminator

from xdsl_gpu_reduce.errors import Refusal
from xdsl_gpu_reduce.ir.cfg import dominators

_CAUSE_WIDTH = 300


def verify(root: Operation) -> None:
    """Raises `Refusal` unless xDSL's verifier passes and every definition dominates its uses."""
    try:
        root.verify()
    except Exception:  # Some of xDSL's verifiers raise a bare `Exception`, or assert.
        # The exception does not say which op it is about: it is the innermost one that fails.
        for op in root.walk(region_first=True):
            try:
                op.verify()
            except Exception as error:
                raise Refusal(cause(error), op) from None
        raise
    _verify_dominance(root, set())


def cause(error: Exception | str) -> str:
    """One line out of a message of xDSL's, which may quote whole ops."""
    line = " ".join(str(error).split()) or f"is not valid in xDSL ({type(error).__name__})"
    return line if len(line) <= _CAUSE_WIDTH else f"{line[:_CAUSE_WIDTH]}..."


def _verify_dominance(op: Operation, visible: set[SSAValue]) -> None:
    for number, operand in enumerate(op.operands):
        if operand not in visible:
            name = f" (%{operand.name_hint})" if operand.name_hint else ""
            raise Refusal(f"operand #{number}{name} is not dominated by its definition", op)
    for region in op.regions:
        # The body of a module is a graph: its ops have no order.
        is_graph = op.has_trait(NoTerminator)
        if not is_graph and any(block.is_empty for block in region.blocks):
            raise Refusal("has an empty block; each needs at least a terminator", op)
        if region.first_block and region.first_block.predecessors():
            raise Refusal("has a branch to its entry block, which may have no predecessors", op)
        _verify_region(region, visible, is_graph)


def _verify_region(region: Region, visible: set[SSAValue], is_graph: bool) -> None:
    """Walks the dominator tree; `visible` holds what the blocks on the way have defined."""
    ordered = {} if is_graph or not region.blocks else dominators(region)
    children: defaultdict[Block | None, list[Block]] = defaultdict(list)
    for block, parent in ordered.items():
        children[parent].append(block)
    pending = [(block, False) for block in children[None]]
    while pending:
        block, is_leaving = pending.pop()
        if is_leaving:
            visible.difference_update(_definitions(block))
            continue
        visible.update(block.args)
        for op in block.ops:
            _verify_dominance(op, visible)
            visible.update(op.results)
        pending += [(block, True), *((child, False) for child in children[block])]
    # Nor does MLIR ask for an order in a block that cannot be reached.
    if unordered := [block for block in region.blocks if block not in ordered]:
        everything = [value for block in region.blocks for value in _definitions(block)]
        visible.update(everything)
        for op in (op for block in unordered for op in block.ops):
            _verify_dominance(op, visible)
        visible.difference_update(everything)


def _definitions(block: Block) -> Iterator[SSAValue]:
    yield from block.args
    for op in block.ops:
        yield from op.results
