"""What the body of a `gpu.launch` takes from the host code around it."""

from xdsl.ir import Operation, SSAValue


def captures(launch: Operation) -> list[SSAValue]:
    """In order of definition. Those that are no constants are the kernel's parameters."""
    used = {operand for op in launch.regions[0].walk() for operand in op.operands}
    scope = launch
    while (parent := scope.parent_op()) is not None and scope.name != "func.func":
        scope = parent
    defined: list[SSAValue] = []
    for op in scope.walk():
        if not launch.is_ancestor(op):
            defined += op.results
            defined += (arg for region in op.regions for b in region.blocks for arg in b.args)
    return [value for value in defined if value in used]


def is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, Operation) and value.owner.name == "arith.constant"
