"""What the body of a `gpu.launch` takes from the host code around it."""

from xdsl.ir import Operation, SSAValue


def captures(launch: Operation) -> list[SSAValue]:
    """In order of definition. Those that are no constants are the kernel's parameters."""
    used = {operand for op in launch.regions[0].walk() for operand in op.operands}
    # Only the regions around the launch can define what it uses. Go through them from inside.
    found: list[SSAValue] = []
    inner = launch
    while inner.name != "func.func" and (outer := inner.parent_op()) is not None:
        blocks = [block for region in outer.regions for block in region.blocks]
        around: list[SSAValue] = [arg for block in blocks for arg in block.args if arg in used]
        for op in (op for block in blocks for op in block.ops):
            around += found if op is inner else [value for value in op.results if value in used]
        found, inner = around, outer
    return found


def is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, Operation) and value.owner.name == "arith.constant"
